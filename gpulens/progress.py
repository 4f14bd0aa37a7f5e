"""A progress bar on standard error, if that is a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bar(first_step: str) -> Iterator[tuple[Callable[[str, float], None], Callable[[], None]]]:
    """How to move it, given a step and the share of it that is done, and how to take it away."""
    from rich.console import Console
    from rich.progress import Progress

    bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
    task = bar.add_task(first_step, total=1)
    if sys.stderr.isatty():
        bar.start()

    def stop() -> None:
        if bar.live.is_started:
            bar.stop()

    try:
        yield lambda step, share: bar.update(task, description=step, completed=share), stop
    finally:
        stop()
