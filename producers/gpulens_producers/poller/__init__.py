"""One per cluster: it tells the pipeline of every job and node that the scheduler has."""
