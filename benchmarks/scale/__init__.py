"""How much one worker takes, and at what cost beside Prometheus. See docs/benchmarks.md."""
