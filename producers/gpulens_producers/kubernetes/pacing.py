"""When an agent may ask the API server, which thousands of them share."""

import random
from collections.abc import Set as AbstractSet

GAP_S = 5.0
AFTER_FAILURE_S = 120.0
FOR_THE_SAME_S = 600.0


class Pacing:
    """Only with something to find out. The wait doubles while that fails, or the answer does not help."""

    def __init__(self) -> None:
        self._unanswered: AbstractSet[object] = frozenset()
        self._wait_s = GAP_S
        self._for_news_s = self._for_the_same_s = float("-inf")

    def is_due(self, now_s: float, wanted: AbstractSet[object]) -> bool:
        due_s = self._for_the_same_s if wanted <= self._unanswered else self._for_news_s
        return bool(wanted) and now_s >= due_s

    def asked(self, now_s: float, still_wanted: AbstractSet[object], *, failed: bool) -> None:
        again = failed or (bool(still_wanted) and still_wanted <= self._unanswered)
        self._wait_s = (
            min(2 * self._wait_s, AFTER_FAILURE_S if failed else FOR_THE_SAME_S) if again else GAP_S
        )
        # Agents that lost the server together do not all come back together.
        self._for_the_same_s = now_s + self._wait_s * random.uniform(1, 1.5)
        self._for_news_s = self._for_the_same_s if failed else now_s + GAP_S
        self._unanswered = still_wanted
