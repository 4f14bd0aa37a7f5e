"""Compaction, the hourly rollup and retention: see docs/store.md."""
