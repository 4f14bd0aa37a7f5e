"""The learned detector: see docs/runbooks/anomaly.md. Scoring does not import scikit-learn."""
