"""gpulens against static alert rules, on simulated clusters and real recordings: see docs/detection.md."""
