"""Asking Slurm about its jobs and nodes."""
