def replay() -> None:
    """Run a stored period again with other settings."""
    raise NotImplementedError
