"""One trial of a real Prometheus: what it takes in, what that costs, and whether it did all its work."""

import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlencode

import psutil

from support.broker import free_port
from support.scrapes import get, value

from .exporter import NAMES, Exporter, pages_of, serving
from .promql import EVALUATION_S
from .worker import _cpu_s

_APPENDED = "prometheus_tsdb_head_samples_appended_total"
_FEWEST_SCRAPES = 0.97  # of those that were due
# No threads that spin for work, and a larger log on disk. Its garbage collector takes only 3%.
_TUNED_ENVIRONMENT = {"GOMAXPROCS": "1"}
_TUNED_FLAGS = ["--no-storage.tsdb.wal-compression"]


class Trial(NamedTuple):
    gpus: int
    interval_s: float
    nodes_per_target: int
    tuned: bool


class Scraped(NamedTuple):
    trial: Trial
    values: float  # with its own `up`, `scrape_*` and `ALERTS`
    cpu_s: float
    rules_s: float  # the wall time of one evaluation of them all
    series: float
    resident_bytes: int
    faults: list[str]

    @property
    def values_per_cpu_s(self) -> float:
        return self.values / self.cpu_s


def run_trial(folder: Path, trial: Trial, group: dict[str, Any]) -> Scraped:
    with (
        serving(pages_of(trial.gpus, trial.nodes_per_target)) as exporter,
        _prometheus(folder, trial, group, exporter) as (server, port),
    ):
        targets = len(exporter.pages)
        # A second scrape begins only once the first has made its series.
        _wait(server, folder, lambda: len(exporter.served) >= 2 * targets)
        values, cpu_s, scrapes = -value(port, _APPENDED), -_cpu_s(server), -len(exporter.served)
        time.sleep(EVALUATION_S)
        cpu_s, scrapes = cpu_s + _cpu_s(server), scrapes + len(exporter.served)
        values += value(port, _APPENDED)
        resident_bytes = server.memory_info().rss
        _wait(server, folder, lambda: value(port, "prometheus_rule_group_last_duration_seconds"))
        rules_s = value(port, "prometheus_rule_group_last_duration_seconds")
        series = value(port, "prometheus_tsdb_head_series")
        exporter.dry = True
        _wait(server, folder, lambda: not _query(port, "sum(scrape_samples_scraped)"))
        faults = _faults(port, sum(exporter.served))
        if scrapes < _FEWEST_SCRAPES * (due := targets * EVALUATION_S / trial.interval_s):
            faults.append(f"{scrapes:,} scrapes of {due:,.0f} were made")
    return Scraped(trial, values, cpu_s, rules_s, series, resident_bytes, faults)


def _faults(port: int, served: int) -> list[str]:
    stored = sum(_query(port, f"sum(count_over_time({name}[1h]))") for name in NAMES)
    counts = {
        "scrapes failed": _query(port, "sum(count_over_time(up[1h]) - sum_over_time(up[1h]))"),
        "rules failed": value(port, "prometheus_rule_evaluation_failures_total"),
        "evaluations were missed": value(port, "prometheus_rule_group_iterations_missed_total"),
    }
    faults = [f"{count:,.0f} {what}" for what, count in counts.items() if count != 0]
    return faults if stored == served else [*faults, f"{stored:,.0f} values of {served:,} were stored"]


@contextmanager
def _prometheus(
    folder: Path, trial: Trial, group: dict[str, Any], exporter: Exporter
) -> Iterator[tuple[psutil.Popen, int]]:
    interval, address = f"{round(trial.interval_s * 1000)}ms", f"127.0.0.1:{exporter.server_port}"
    targets = [
        {"targets": [address], "labels": {"__metrics_path__": path, "instance": path[1:]}}
        for path in exporter.pages
    ]
    configuration = {
        "global": {"scrape_interval": interval, "scrape_timeout": interval},
        "rule_files": ["rules.json"],
        "scrape_configs": [{"job_name": "gpus", "static_configs": targets}],
    }
    (folder / "rules.json").write_text(json.dumps({"groups": [group]}))
    (folder / "prometheus.json").write_text(json.dumps(configuration))
    port = free_port()
    command = [
        "prometheus",
        f"--config.file={folder / 'prometheus.json'}",
        f"--storage.tsdb.path={folder / 'data'}",
        f"--web.listen-address=127.0.0.1:{port}",
        "--rules.alert.for-grace-period=1d",  # or it looks up each alert's past, once, after its start
        *(_TUNED_FLAGS if trial.tuned else []),
    ]
    environment = os.environ | (_TUNED_ENVIRONMENT if trial.tuned else {})
    with (folder / "log").open("w") as log, psutil.Popen(command, env=environment, stderr=log) as server:
        try:
            yield server, port
        finally:
            server.kill()


def _wait(server: psutil.Popen, folder: Path, done: Callable[[], object]) -> None:
    deadline = time.monotonic() + 120
    while not done():
        if server.poll() is not None or time.monotonic() > deadline:
            sys.exit(f"Prometheus stopped or stalled. Its log ends:\n{(folder / 'log').read_text()[-2000:]}")
        time.sleep(0.1)


def _query(port: int, expression: str) -> float:
    answer = json.loads(get(port, "/api/v1/query?" + urlencode({"query": expression}))[1])
    return sum(float(series["value"][1]) for series in answer["data"]["result"])
