"""Real recordings, through `analyze`: as they are, as one job, and with faults laid over them."""

import csv
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import polars as pl

from gpulens_core.settings import Settings
from gpulens_core.tables import LABELS
from gpulens_pipeline.analyze.run import Request, analyzed
from gpulens_producers.simulator import Truth

from .deployment import alarms_in
from .overlays import OVERLAYS, RECORDINGS, lay, load, save
from .playing import GPULENS, Played
from .rivals import Rivals, Scrapes, without_silence
from .scoring import Alarm

JOB = "recorded-job"
# How far the second node's clock is moved, from the third of a second by which it was recorded later.
SHIFTS_S = {"as recorded": 0.0, "on one time axis": -0.339, "three hours apart": 3 * 3600.0}
_SECONDS = 900  # so that a hold of five or ten minutes can pass
_ONSETS_S = (150, 240)


@dataclass(frozen=True)
class Laid:
    """A fault over a recording, or none, to show that lengthening it raises nothing."""

    recording: str
    overlay: str | None = None
    strength: int = 0  # into the overlay's levels
    onset_s: float = _ONSETS_S[0]
    node: int = 0
    gpu: int = 0
    seconds: float = _SECONDS


def laid_faults(seed: int) -> list[Laid]:
    rng = np.random.default_rng(seed)
    return [Laid(recording) for recording in RECORDINGS] + [
        Laid(
            recording,
            name,
            strength,
            onset_s=int(rng.integers(*_ONSETS_S)),
            node=int(rng.integers(len(RECORDINGS[recording]))),
            gpu=int(rng.integers(1 if recording == "inference" else 8)),
        )
        for name, overlay in OVERLAYS.items()
        for recording in overlay.recordings
        for strength in range(len(overlay.levels))
    ]


def cases(folder: Path) -> list[dict[str, str]]:
    return list(csv.DictReader((folder / "cases.tsv").read_text("utf-8").splitlines(), delimiter="\t"))


def breaches(case: dict[str, str], alarms: Sequence[Alarm]) -> tuple[list[str], list[str]]:
    """The kinds that are missing, and those that are forbidden. An alarm means a wanted kind if it can."""
    must = set(case["must"].split())
    others = {alarm.kinds[0] for alarm in alarms if must.isdisjoint(alarm.kinds)}
    missing = must - {kind for alarm in alarms for kind in alarm.kinds}
    return sorted(missing), sorted(others if case["never"] == "*" else others & set(case["never"].split()))


def play_file(path: Path, scrapes: Scrapes) -> Played:
    return Played(path.name, 0, [], _alarms([path], None, scrapes))


def play_one_job(folder: Path, shift: str, scrapes: Scrapes) -> Played:
    first, second = (folder / f"{name}.csv" for name in RECORDINGS["pipeline"])
    with tempfile.TemporaryDirectory() as scratch:
        if shift_s := SHIFTS_S[shift]:
            rows, second = load(second), Path(scratch, second.name)
            save(rows.with_columns(pl.col("timestamp") + shift_s), second)
        return Played(shift, 0, [], _alarms([first, second], JOB, scrapes))


def play_laid(folder: Path, laid: Laid, scrapes: Scrapes) -> Played:
    nodes = {node: load(folder / f"{node}.csv", laid.seconds) for node in RECORDINGS[laid.recording]}
    truths = []
    if laid.overlay:
        truths = [truth := _truth(laid, laid.overlay, nodes)]
        level = OVERLAYS[laid.overlay].levels[laid.strength]
        struck = pl.col("index").is_in(truth.gpus)
        nodes = {
            node: lay(rows, laid.overlay, level, laid.onset_s, struck & (node in truth.nodes))
            for node, rows in nodes.items()
        }
    with tempfile.TemporaryDirectory() as scratch:
        paths = [Path(scratch, f"{node}.csv") for node in nodes]
        for path, rows in zip(paths, nodes.values(), strict=True):
            save(rows, path)
        return Played(laid.recording, 0, truths, _alarms(paths, JOB, scrapes))


def _truth(laid: Laid, name: str, nodes: dict[str, pl.DataFrame]) -> Truth:
    overlay, node = OVERLAYS[name], list(nodes)[laid.node]
    gpus = (laid.gpu,) if overlay.strikes == "gpu" else tuple(nodes[node]["index"].unique().sort())
    return Truth(
        kind=overlay.kind,
        cause=name,
        strength=laid.strength / (len(overlay.levels) - 1),
        cluster=laid.recording,
        node=node,
        gpus=gpus,
        gpu_uuids=tuple(map(str, gpus)),  # a log without UUIDs falls back on the index
        job=JOB,
        run_id="",
        user="",
        culprit=None,
        start=datetime.fromtimestamp(nodes[node]["timestamp"][0] + laid.onset_s, UTC),
        end=None,
        nodes=tuple(nodes) if overlay.strikes == "job" else (node,),
        job_nodes=tuple(nodes),
        run_ids=(),
        driver_flagged=name in ("heat", "power brake"),
    )


def _alarms(paths: Sequence[Path], job: str | None, scrapes: Scrapes) -> dict[str, list[Alarm]]:
    """The rules read the samples that `analyze` stored, so both have the same readers."""
    with tempfile.TemporaryDirectory() as scratch:
        store = Path(scratch, "store")
        request = Request([str(path) for path in paths], job=job, store=str(store) if scrapes else None)
        with analyzed(request, Settings()) as analysis:
            alarms = {GPULENS: alarms_in(analysis.findings.to_dicts())}
        files = {table: sorted(store.glob(f"{table}/**/*.parquet")) for table in LABELS}
        tables = {table: pl.read_parquet(each, glob=False) for table, each in files.items() if each}
    rivals = Rivals(without_silence(scrapes), 1)
    rivals.feed(tables)
    return alarms | rivals.alarms()
