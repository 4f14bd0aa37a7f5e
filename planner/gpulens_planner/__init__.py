"""Advice and reports from what a cluster has run."""
