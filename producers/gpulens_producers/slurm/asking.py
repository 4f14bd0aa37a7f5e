"""Questions to slurmctld, put from another thread so that an outage holds up nothing."""

import random
import threading
from collections.abc import Callable, Iterable
from queue import SimpleQueue

from gpulens_producers.collectors.base import Unavailable

Conclusion = Callable[[], None]
Question = Callable[[], Conclusion]  # it asks and changes nothing; its conclusion is drawn by `settle`

FIRST_PAUSE_S = 2.0
LONGEST_PAUSE_S = 120.0


def in_background(work: Callable[[], None]) -> None:
    threading.Thread(target=work, name="slurm", daemon=True).start()


class Asker:
    """One question at a time. After a failure it pauses, ever longer, and for a random share of that."""

    def __init__(self, clock: Callable[[], float], start: Callable[[Callable[[], None]], None]) -> None:
        self.trouble: Unavailable | None = None
        self._clock = clock
        self._start = start
        self._answers: SimpleQueue[Conclusion | Unavailable | None] = SimpleQueue()  # None ends a batch
        self._is_busy = False
        self._pause_s = FIRST_PAUSE_S
        self._resume_s = 0.0

    def settle(self) -> None:
        while not self._answers.empty():
            answer = self._answers.get()
            if answer is None:
                self._is_busy = False
            elif isinstance(answer, Unavailable):
                self.trouble = answer
                self._resume_s = self._clock() + random.uniform(0.5, 1) * self._pause_s
                self._pause_s = min(2 * self._pause_s, LONGEST_PAUSE_S)
            else:
                self.trouble, self._pause_s = None, FIRST_PAUSE_S
                answer()

    def ask(self, due: Iterable[Question]) -> None:
        if not self._is_busy and self._clock() >= self._resume_s and (questions := list(due)):
            self._is_busy = True
            self._start(lambda: self._ask_in_turn(questions))

    def _ask_in_turn(self, questions: list[Question]) -> None:
        try:
            for question in questions:
                self._answers.put(question())
        except Unavailable as error:
            self._answers.put(error)
        except Exception as error:  # an answer that no one foresaw must not be asked for again at once
            self._answers.put(Unavailable(f"cannot read Slurm's answer: {type(error).__name__}: {error}"))
        finally:
            self._answers.put(None)
