"""A file per source of readings on a node."""
