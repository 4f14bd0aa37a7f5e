"""Which findings of two runs are the same incident. Ids do not tell: another onset gives another id."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from gpulens_core.findings import members

Finding = dict[str, Any]

# An event has no length, and a short symptom may open at either end.
_SLACK = timedelta(seconds=60)
_NEVER = datetime.max.replace(tzinfo=UTC)


class Pair(NamedTuple):
    """A finding that comes has no `before`, and one that goes no `after`."""

    before: Finding | None
    after: Finding | None

    @property
    def findings(self) -> list[Finding]:
        return [finding for finding in self if finding]

    @property
    def differs(self) -> bool:
        before, after = (finding and (finding["kind"], finding["severity"]) for finding in self)
        return before != after


def paired(before: Sequence[Finding], after: Sequence[Finding]) -> list[Pair]:
    """Each finding is in one pair, so one that splits in three is a pair and two that come."""
    old, new = dict(enumerate(before)), dict(enumerate(after))
    pairs = []
    for _, left, right in sorted(_candidates(before, after)):
        if left in old and right in new:
            pairs.append(Pair(old.pop(left), new.pop(right)))
    return [
        *pairs,
        *(Pair(each, None) for each in old.values()),
        *(Pair(None, each) for each in new.values()),
    ]


def _candidates(
    before: Sequence[Finding], after: Sequence[Finding]
) -> Iterator[tuple[tuple[bool, bool, timedelta], int, int]]:
    """Those that could be one incident, with a rank that is lowest for the likeliest."""
    on_node = defaultdict(list)
    for right, new in enumerate(after):
        for node in members(new, "node"):
            on_node[new["cluster"], node].append(right)
    for left, old in enumerate(before):
        for right in {right for node in members(old, "node") for right in on_node[old["cluster"], node]}:
            new = after[right]
            if old["id"] == new["id"] or (_overlap(old, new) and _same_gpus(old, new)):
                rank = old["id"] != new["id"], old["kind"] != new["kind"], abs(old["start"] - new["start"])
                yield rank, left, right


def _overlap(one: Finding, other: Finding) -> bool:
    gap: timedelta = max(one["start"], other["start"]) - min(one["end"] or _NEVER, other["end"] or _NEVER)
    return gap <= _SLACK


def _same_gpus(one: Finding, other: Finding) -> bool:
    for field in ("gpu_uuid", "gpu"):
        mine, theirs = set(members(one, field)), set(members(other, field))
        if mine and theirs:
            return bool(mine & theirs)
    # A finding about a whole node is not just anything that happened on it meanwhile.
    same_run = one["run_id"] is not None and one["run_id"] == other["run_id"]
    return bool(one["kind"] == other["kind"] or same_run)
