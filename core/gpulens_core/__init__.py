"""Metrics, records, the wire format, transports, the store and settings."""
