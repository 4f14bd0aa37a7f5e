"""Whose a GPU is: from its processes to their jobs."""
