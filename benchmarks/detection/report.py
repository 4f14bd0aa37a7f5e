"""What a run consists of, and the figures of all its parts as one JSON value."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from . import figures, recordings
from .figures import Figures
from .playing import Played, play
from .rivals import Scrapes, scrapes_for
from .rules import read_tuning
from .scenarios import SLOW_INTERVAL_S, Part, Trial, trials
from .scoring import mark

# The longest tasks come first, so that all processes end together.
_SIMULATED: tuple[Part, ...] = ("healthy", "live", "slow", "faults")
PARTS = (*_SIMULATED, "real")


@dataclass(frozen=True)
class Plan:
    seed: int
    size: float
    parts: Sequence[str]
    intervals_s: Sequence[int]  # rising
    kinds: Sequence[str]
    with_rules: bool
    recordings: Path | None


class Key(NamedTuple):
    part: str
    interval_s: int
    name: str

    def __str__(self) -> str:
        return self.name


def simulated(plan: Plan) -> Iterator[tuple[Key, Trial]]:
    for part in _SIMULATED:
        intervals_s = {"slow": [SLOW_INTERVAL_S], "live": plan.intervals_s[:1]}.get(part, plan.intervals_s)
        for interval_s in intervals_s if part in plan.parts else ():
            for trial in trials(part, plan.seed, interval_s, plan.size, plan.kinds):
                yield Key(part, interval_s, trial.name), trial


def tasks(plan: Plan) -> dict[Key, partial[Played]]:
    def scrapes(interval_s: int) -> Scrapes:
        return scrapes_for(interval_s) if plan.with_rules else {}

    found = {key: partial(play, trial, scrapes(key.interval_s)) for key, trial in simulated(plan)}
    if folder := plan.recordings:
        for case in recordings.cases(folder):
            found[Key("case", 0, case["file"])] = partial(
                recordings.play_file, folder / case["file"], scrapes(1)
            )
        for shift in recordings.SHIFTS_S:
            found[Key("one job", 0, shift)] = partial(recordings.play_one_job, folder, shift, scrapes(1))
        for laid in recordings.laid_faults(plan.seed):
            name = f"{laid.recording} with {laid.overlay or 'no fault'}, {laid.strength}"
            found[Key("laid", 0, name)] = partial(recordings.play_laid, folder, laid, scrapes(1))
    return found


def report(plan: Plan, played: dict[Key, Played]) -> Figures:
    def clusters(part: str, interval_s: int = 0) -> list[Played]:
        return [
            each for key, each in played.items() if key.part == part and interval_s in (0, key.interval_s)
        ]

    result: Figures = {"seed": plan.seed, "size": plan.size, "tuning": read_tuning()}
    result |= {"accuracy": {}, "healthy": {}, "live": {}, "real": {}}
    for interval_s in plan.intervals_s:
        if faulty := clusters("faults", interval_s) + clusters("slow"):
            result["accuracy"][interval_s] = figures.accuracy(faulty, interval_s)
        if healthy := clusters("healthy", interval_s):
            result["healthy"][interval_s] = figures.false_alarms(healthy)
        if live := clusters("live", interval_s):
            result["live"][interval_s] = {
                name: figures.delays(figures.marks_of(name, live)) for name in live[0].alarms
            }
    if plan.recordings:
        result["real"] = _real(
            recordings.cases(plan.recordings), clusters("case"), clusters("one job"), clusters("laid")
        )
    scored = (each for key, each in played.items() if key.part != "case")
    return result | {"mistakes": [line for each in scored for line in figures.mistakes(each)]}


def _real(
    cases: list[dict[str, str]], files: list[Played], one_job: list[Played], laid: list[Played]
) -> Figures:
    result = {}
    for name in files[0].alarms:
        breaches = {
            case["file"]: recordings.breaches(case, played.alarms[name])
            for case, played in zip(cases, files, strict=True)
        }
        outcomes = [outcome for each in laid for outcome in mark(each.truths, each.alarms[name]).outcomes]
        causes = dict.fromkeys(outcome.truth.cause for outcome in outcomes)
        result[name] = {
            "cases": len(cases),
            "cases_held": sum(not any(breach) for breach in breaches.values()),
            "must_raise": sum(bool(case["must"]) for case in cases),
            "missing": {file: kinds for file, (kinds, _) in breaches.items() if kinds},
            "forbidden": {file: kinds for file, (_, kinds) in breaches.items() if kinds},
            "one_job": {each.name: len(each.alarms[name]) for each in one_job},
            "laid": figures.counts(figures.marks_of(name, laid)),
            "laid_by_fault": {
                cause: [outcome.alarm is not None for outcome in outcomes if outcome.truth.cause == cause]
                for cause in causes
            },
        }
    return result
