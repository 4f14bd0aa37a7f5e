"""What gpulens sets out to reach, and whether a run's figures reach it."""

from collections.abc import Iterator
from typing import NamedTuple

from .figures import Figures
from .playing import GPULENS

_LEAD_S = 300


class Target(NamedTuple):
    target: str
    measured: str
    met: bool


def targets(report: Figures) -> list[Target]:
    """Those that the run's parts bear on."""
    found: list[Target] = []
    for interval_s, slack in ((1, 0.0), (10, 0.05)):
        if accuracy := report["accuracy"].get(interval_s):
            found += _accuracy(accuracy, interval_s, slack)
    if healthy := report["healthy"].get(1):
        found += _false_pages(healthy)
    if live := report["live"].get(1):
        found += _delays(live[GPULENS])
    if leaks := report["accuracy"].get(1, {}).get(GPULENS, {}).get("leaks"):
        found.append(_leaks(leaks))
    if real := report["real"].get(GPULENS):
        found += _real(real)
    return found


def _tuned(contestants: Figures) -> list[Figures]:
    return [figures for name, figures in contestants.items() if name.startswith("Tuned")]


def _accuracy(contestants: Figures, interval_s: int, slack: float) -> Iterator[Target]:
    ours, at = contestants[GPULENS], f"at {interval_s} s"
    yield Target(f"F1 of {0.95 - slack:.2f} or more {at}", f"{ours['f1']:.3f}", ours["f1"] >= 0.95 - slack)
    kinds = {kind: each["f1"] for kind, each in ours["kinds"].items() if each["incidents"]}
    low = [f"{kind} {f1:.2f}" for kind, f1 in kinds.items() if f1 < 0.85 - slack]
    yield Target(
        f"No kind under {0.85 - slack:.2f} {at}",
        ", ".join(low) or f"lowest {min(kinds.values()):.2f}",
        not low,
    )
    if tuned := _tuned(contestants):
        best = max(figures["f1_forgiving_duplicates"] for figures in tuned)
        measured = f"{ours['f1']:.3f} against {best:.3f}"
        yield Target(
            f"F1 {at} above the tuned rules', with their duplicates forgiven", measured, ours["f1"] > best
        )


def _false_pages(contestants: Figures) -> Iterator[Target]:
    ours = contestants[GPULENS]
    yield Target(
        "At most 1 false page per 1,000 GPU-days, over 1,000 or more",
        f"{ours['pages']} in {ours['gpu_days']:,.0f}",
        ours["pages_per_1000_gpu_days"] <= 1 and ours["gpu_days"] >= 1000,
    )
    if tuned := _tuned(contestants):
        fewest = min(figures["pages"] for figures in tuned)
        measured = f"{ours['pages']} against {fewest}{': a tie' if ours['pages'] == fewest else ''}"
        yield Target("Fewer false pages than the tuned rules", measured, ours["pages"] < fewest)


def _delays(groups: Figures) -> Iterator[Target]:
    for group, figures in groups.items():
        most_s, delay_s = 30 if group == "driver-flagged" else 90, figures["from_cause_s"]
        measured = "half are missed" if delay_s is None else f"{delay_s:.0f} s"
        yield Target(
            f"Median delay of {most_s} s at most: {group}",
            measured,
            delay_s is not None and delay_s <= most_s,
        )


def _leaks(leaks: list[Figures]) -> Target:
    late = [leak for leak in leaks if leak["lead_s"] is None or leak["lead_s"] < _LEAD_S]
    measured = f"{len(leaks) - len(late)} of {len(leaks)}"
    if late:
        measured += (
            f"; the slowest of the others killed in {max(leak['onset_to_oom_s'] for leak in late):.0f} s"
        )
    return Target("Every leak announced 5 min before its OOM", measured, not late)


def _real(ours: Figures) -> Iterator[Target]:
    held, laid, raised = ours["cases_held"], ours["laid"], sum(ours["one_job"].values())
    yield Target("Real: every case holds", f"{held} of {ours['cases']}", held == ours["cases"])
    yield Target(
        "Real: every overlaid fault is found", f"{laid['found']} of {laid['incidents']}", laid["recall"] == 1
    )
    yield Target("Real: two healthy nodes as one job raise nothing", f"{raised} findings", not raised)
