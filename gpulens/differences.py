"""What `replay` found, for a terminal or a script."""

from collections.abc import Mapping
from typing import Any

import msgspec
import typer

from gpulens import display, options
from gpulens_core.findings import clock, counted, row_json
from gpulens_core.runbooks import finding_with_runbook
from gpulens_pipeline.replay.run import Replayed

Changes = Mapping[str, tuple[Any, Any]]  # by key: the present value, and the one tried


def _outcomes(replayed: Replayed) -> tuple[list[Any], list[Any], list[Any], int]:
    differing = [pair for pair in replayed.pairs if pair.differs]
    return (
        [pair.after for pair in differing if not pair.before],
        [pair.before for pair in differing if not pair.after],
        [pair for pair in differing if pair.before and pair.after],
        len(replayed.pairs) - len(differing),
    )


def print_json(replayed: Replayed, changes: Changes) -> None:
    added, removed, changed, unchanged = _outcomes(replayed)
    options.print_json(
        row_json({"start": replayed.first, "end": replayed.last})
        | {
            "rows": replayed.rows,
            "compared_with": "replay" if changes else "store",
            "settings": {key: {"before": old, "after": new} for key, (old, new) in changes.items()},
            "added": list(map(finding_with_runbook, added)),
            "removed": list(map(finding_with_runbook, removed)),
            "changed": [
                {"before": finding_with_runbook(old), "after": finding_with_runbook(new)}
                for old, new in changed
            ],
            "unchanged": unchanged,
        }
    )


def print_differences(replayed: Replayed, changes: Changes) -> None:
    added, removed, changed, unchanged = _outcomes(replayed)
    for title, findings in (("Would come", added), ("Would go", removed)):
        for finding in findings:
            _print_finding(title, finding)
    for old, new in changed:
        _print_finding(f"Would change from {old['severity']} {old['kind']} to", new)
    if added or removed or changed:
        display.print_wrapped(
            f"{counted(len(added), 'finding')} would come, {len(removed):,} would go, "
            f"{len(changed):,} would change and {unchanged:,} would stay."
        )
    else:
        display.print_wrapped(f"No difference: {counted(unchanged, 'finding')} would stay.")
    rows = f"{counted(replayed.rows, 'row')} from {clock(replayed.first)} to {clock(replayed.last)} UTC"
    if changes:
        tried = "; ".join(
            f"{key} = {_value(new)} in place of {_value(old)}" for key, (old, new) in changes.items()
        )
        display.print_wrapped(f"Replayed {rows} twice: with the present settings, and with {tried}.")
    else:
        display.print_wrapped(
            f"Replayed {rows} with the present settings, and compared with the stored findings. "
            "To try a setting, add --set KEY=VALUE."
        )


def _value(setting: object) -> str:
    return msgspec.json.encode(setting).decode().removesuffix(".0")


def _print_finding(title: str, finding: Mapping[str, Any]) -> None:
    typer.secho(f"{title}:", bold=True)
    display.print_finding(finding)
    typer.echo()
