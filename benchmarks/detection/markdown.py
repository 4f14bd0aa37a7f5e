"""A run's figures as the tables of docs/detection.md."""

from collections.abc import Iterable, Iterator, Sequence

from .figures import DELAY_GROUPS, Figures
from .playing import GPULENS
from .targets import targets

_LEAK_SPANS_S = ((0, 600), (600, 1200), (1200, 3600))


def markdown(report: Figures) -> str:
    tuning = report["tuning"]
    sections = [
        f"Seeds {report['seed']}, size {report['size']:g}. The rules were tuned at size {tuning.size:g} "
        f"({', '.join(tuning.parts)}), for scrapes every {' and '.join(map(str, tuning.by_period))} s."
    ]
    if reached := targets(report):
        rows = ((each.target, each.measured, "met" if each.met else "**missed**") for each in reached)
        sections += ["### Targets", _table(("Target", "Measured", "Verdict"), rows)]
    for interval_s in sorted({*report["accuracy"], *report["healthy"]}):
        sections.append(f"### Simulated, a sample every {interval_s} s")
        if accuracy := report["accuracy"].get(interval_s):
            sections += _accuracy(accuracy)
        if healthy := report["healthy"].get(interval_s):
            sections += _healthy(healthy)
    for interval_s, contestants in report["live"].items():
        sections += [
            f"### Simulated delays at the live cadence, a sample every {interval_s} s",
            _delays(contestants),
        ]
    if report["real"]:
        sections += ["### Real recordings", *_real(report["real"])]
    return "\n\n".join(sections) + "\n"


def _accuracy(contestants: Figures) -> Iterator[str]:
    ours = contestants[GPULENS]
    columns = {
        "Found": "found",
        "False": "false",
        "Precision": "precision",
        "Recall": "recall",
        "F1": "f1",
        "F1, duplicates forgiven": "f1_forgiving_duplicates",
        "Right cause": "right_cause",
        "F1 on the kinds it covers": "f1_on_covered",
        "gpulens on those": "gpulens_f1_on_covered",
    }
    rows = ((name, *map(figures.get, columns.values())) for name, figures in contestants.items())
    yield _table((f"{ours['incidents']} incidents", *columns), rows)

    # Each set of rules at the period at which it did better.
    by_f1 = sorted(contestants, key=lambda name: contestants[name]["f1"] or 0)
    better = {name.partition(",")[0]: name for name in (*contestants, *by_f1) if name != GPULENS}.values()
    rows = (
        (
            f"`{kind}`",
            *map(own.get, ("incidents", "found", "false", "f1")),
            *(contestants[name]["kinds"][kind]["f1"] for name in better),
        )
        for kind, own in ours["kinds"].items()
        if own["incidents"] or own["false"]
    )
    yield _table(("Kind", "Incidents", "gpulens found", "False", "F1", *better), rows)
    yield (
        f"Of the {ours['found']} that gpulens found, {ours['exact_nodes']} list exactly the struck nodes.\n"
        f"It named the competing job in {ours['culprit_named']} of {ours['with_a_culprit']}, "
        f"and blamed a wrong job in {ours['wrong_job_blamed']}.\n"
        f"It estimated the cost of {ours['cost_estimated']} of the {ours['with_a_cost']} that had one, "
        f"with a median error of {_percent(ours['cost_error_median'])} "
        f"(90th percentile {_percent(ours['cost_error_90th'])})."
    )
    if ours["delays"]:
        yield _delays({"gpulens, to `detected`": ours["delays"]})
    if ours["leaks"]:
        yield _table(
            ("Leaks that kill in", "Leaks", "Found", "5 min ahead", "Least lead, s"), _leaks(ours["leaks"])
        )


def _leaks(leaks: list[Figures]) -> Iterator[Sequence[object]]:
    for least_s, most_s in _LEAK_SPANS_S:
        if leads := [leak["lead_s"] for leak in leaks if least_s < leak["onset_to_oom_s"] <= most_s]:
            found = [round(lead_s) for lead_s in leads if lead_s is not None]
            ahead = sum(lead_s is not None and lead_s >= 300 for lead_s in leads)
            yield (
                f"{least_s // 60} to {most_s // 60} min",
                len(leads),
                len(found),
                ahead,
                min(found, default=None),
            )


def _healthy(contestants: Figures) -> Iterator[str]:
    yield _table(
        (
            f"{contestants[GPULENS]['gpu_days']:,.0f} healthy GPU-days",
            "False pages per 1,000",
            "False notifications per 1,000",
            "Mostly",
        ),
        (
            (
                name,
                f"{figures['pages_per_1000_gpu_days']:,.1f}",
                f"{figures['notifications_per_1000_gpu_days']:,.1f}",
                max(figures["by_kind"], key=figures["by_kind"].get, default=None),
            )
            for name, figures in contestants.items()
        ),
    )


def _delays(contestants: Figures) -> str:
    def cell(figures: Figures | None) -> str | None:
        if figures is None:
            return None
        medians = (
            "never" if figures[key] is None else f"{figures[key]:.0f} s"
            for key in ("from_cause_s", "from_harm_s")
        )
        return f"{' / '.join(dict.fromkeys(medians))} ({figures['found']} of {figures['incidents']})"

    rows = (
        (name, *(cell(groups.get(group)) for group in DELAY_GROUPS)) for name, groups in contestants.items()
    )
    return _table(("Median delay from cause / from harm (found)", *DELAY_GROUPS), rows)


def _real(contestants: Figures) -> Iterator[str]:
    ours = contestants[GPULENS]
    yield _table(
        (
            f"{ours['cases']} files",
            "Cases that hold",
            f"Faults missed, of {ours['must_raise']}",
            "Files with a forbidden alarm",
            *(f"Alarms on one job, {shift}" for shift in ours["one_job"]),
        ),
        (
            (
                name,
                each["cases_held"],
                len(each["missing"]),
                len(each["forbidden"]),
                *each["one_job"].values(),
            )
            for name, each in contestants.items()
        ),
    )
    faults = (
        f"{fault.capitalize().replace('gpu', 'GPU')}, of {len(found)}"
        for fault, found in ours["laid_by_fault"].items()
    )
    yield _table(
        ("Overlaid faults found", *faults, "False", "F1"),
        (
            (name, *map(sum, each["laid_by_fault"].values()), each["laid"]["false"], each["laid"]["f1"])
            for name, each in contestants.items()
        ),
    )


def _percent(value: float | None) -> str:
    return "none" if value is None else f"{value:.0%}"


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [f"| {' | '.join(map(_cell, row))} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.3f}"
    return "" if value is None else f"{value:,}" if isinstance(value, int) else str(value)
