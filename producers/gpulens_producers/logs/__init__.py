"""Readers for the logs that other tools write. `read.read_logs` is the way in."""
