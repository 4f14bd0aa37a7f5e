"""The page of one node, and the list of them."""
