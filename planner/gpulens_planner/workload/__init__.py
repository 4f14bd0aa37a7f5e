"""Workloads: reading them, describing them, and making new ones like them."""
