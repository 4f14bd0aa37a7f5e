"""Findings in; messages to people out."""
