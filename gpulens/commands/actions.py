"""`gpulens actions`."""


def actions() -> None:
    raise NotImplementedError
