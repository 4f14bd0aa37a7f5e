"""The Parquet store: see docs/store.md."""
