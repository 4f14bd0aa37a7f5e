"""The Planning page: the shape of a workload, and what other policies or capacity would make of it."""
