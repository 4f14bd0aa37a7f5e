"""Finds each verdict its incident."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from gpulens_pipeline import causes
from gpulens_pipeline.incidents import Incident
from gpulens_pipeline.verdicts import Verdict

Key = tuple[str | None, ...]


class Merged(NamedTuple):
    incidents: list[Incident]  # those that were given, and new ones
    changed: list[Incident]
    unplaced: list[Verdict]  # asides that an incident may yet want
    ended: list[tuple[Verdict, str]]  # verdicts that ended just now, with their incidents' ids


def merge(
    incidents: list[Incident], verdicts: Iterable[Verdict], past: Sequence[tuple[Verdict, str]] = ()
) -> Merged:
    """A verdict that comes late may still find its incident through one of the `past`."""
    incidents, changed = list(incidents), {}
    homes = {member: incident for incident in incidents for member in incident.open}
    latest = {name: home.open[name] for name, home in homes.items()}
    fresh: list[Verdict] = []
    ended = []
    for verdict in verdicts:
        if home := homes.get(verdict.id):
            latest[verdict.id], changed[home.id] = verdict, home
            home.update(verdict)
            ended += [] if verdict.closed_at is None else [(verdict, home.id)]
        else:
            fresh.append(verdict)
    unplaced, fresh = _set_aside(fresh, chain(latest.values(), (verdict for verdict, _ in past)))
    members = _Members()
    by_id, anew = {incident.id: incident for incident in incidents}, {verdict.id for verdict in fresh}
    for verdict, name in past if fresh else ():
        if verdict.id not in anew:
            members.add(verdict, by_id[name])
    for name, verdict in latest.items() if fresh else ():
        members.add(verdict, homes[name])
    # In the order in which they opened, so that each finds the incidents as they stood then.
    for verdict in sorted(fresh, key=lambda v: (v.role == "aside", v.opened_ms, causes.standing(v), v.id)):
        home = next(members.homes_for(verdict), None)
        if home is None and verdict.role == "aside":
            unplaced += [verdict] if verdict.closed_at is None else []
            continue
        if home is None:
            incidents.append(home := Incident(verdict.id))
        home.update(verdict)
        members.add(verdict, home)
        changed[home.id] = home
        ended += [] if verdict.closed_at is None else [(verdict, home.id)]
    return Merged(incidents, list(changed.values()), unplaced, ended)


def _set_aside(fresh: list[Verdict], members: Iterable[Verdict]) -> tuple[list[Verdict], list[Verdict]]:
    """The open suspects that nothing could want, and the rest. Most nodes of a busy cluster are suspects."""
    braked = {each.kind for each in chain(members, fresh) if each.role == "brake"}
    unwanted, rest = [], []
    for each in fresh:
        if each.role != "aside" or each.shared is None or each.kind in braked:
            rest.append(each)
        elif each.closed_at is None:
            unwanted.append(each)
    return unwanted, rest


class _Members:
    """Verdicts by what they could have in common with another, so that a storm is not compared pairwise."""

    def __init__(self) -> None:
        self._lists: defaultdict[Key, list[tuple[Verdict, Incident]]] = defaultdict(list)

    def add(self, verdict: Verdict, home: Incident) -> None:
        if verdict.role == "aside":
            return
        side = "effects" if verdict.role == "effect" else "causes"
        for key in (_group(verdict), *_sharing(verdict), *_near(verdict, side)):
            self._lists[key].append((verdict, home))

    def homes_for(self, new: Verdict) -> Iterator[Incident]:
        """The best first."""
        if new.role == "aside":
            keys = _sharing(new)[:1] or _near(new, "causes")[:1]
            yield from self._find(new, keys, lambda member: causes.adds_to(new, member))
            return
        yield from self._find(new, [_group(new)], lambda _: True)
        yield from self._find(new, _sharing(new), lambda member: causes.share_a_cause(new, member))
        if new.role == "effect":
            keys = [*_near(new, "causes"), *_near(new, "effects")]
            yield from self._find(new, keys, lambda member: causes.explains(member, new))
        # The cause has come to light after its effect.
        for home in self._find(new, _near(new, "effects"), lambda member: causes.explains(new, member)):
            if not home.has_cause:
                yield home

    def _find(self, new: Verdict, keys: list[Key], fits: Callable[[Verdict], bool]) -> Iterator[Incident]:
        for key in keys:
            for member, home in reversed(self._lists.get(key, [])):
                if causes.overlap(member, new) and fits(member):
                    yield home


def _group(verdict: Verdict) -> Key:
    return "group", verdict.cluster, verdict.node, verdict.kind, verdict.group


def _sharing(verdict: Verdict) -> list[Key]:
    if verdict.shared is None:
        return []
    return [
        ("shared", verdict.cluster, verdict.kind, name) for name in (verdict.shared, verdict.run_id) if name
    ]


def _near(verdict: Verdict, side: str) -> list[Key]:
    places = {"node": verdict.node, "run": verdict.run_id}
    return [(side, verdict.cluster, place, name) for place, name in places.items() if name is not None]
