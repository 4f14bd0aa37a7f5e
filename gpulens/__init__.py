"""gpulens tells which GPU job is slow or about to die, why, what it costs and what to do."""
