"""Replaying a workload under another policy, capacity or size of request."""
