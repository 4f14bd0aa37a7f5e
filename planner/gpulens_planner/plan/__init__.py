"""A plan: free resources over time, and a start for every waiting job."""
