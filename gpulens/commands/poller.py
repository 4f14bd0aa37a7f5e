"""`gpulens poller`."""


def poller() -> None:
    raise NotImplementedError
