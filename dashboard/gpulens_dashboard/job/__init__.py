"""The page of one run of a job, and the list of them."""
