"""`gpulens advice`."""


def advice() -> None:
    raise NotImplementedError
