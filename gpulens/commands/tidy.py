"""`gpulens tidy`."""


def tidy() -> None:
    raise NotImplementedError
