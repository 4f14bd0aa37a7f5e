"""Windows, features, the two stages and the worker that runs them."""
