"""The Explore page: rows of the store, picked or asked for in SQL."""
