"""The page of one finding, and the list of them."""
