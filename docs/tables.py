"""Writes tables.md from the table of metrics. Run it after adding a column."""

from pathlib import Path

from gpulens_core.feature_columns import DERIVED
from gpulens_core.metrics import METRICS
from gpulens_core.metrics.model import Metric

PAGE = Path(__file__).with_suffix(".md")

INTRODUCTION = """\
# Tables

<!-- Written by tables.py: edit that file. -->

Times are UTC. Other columns end in their unit. Null means unknown, never zero. Columns are only ever added.
[Reading results](reading-results.md) shows how to query them.

| Table | A row is | Key |
|---|---|---|
| `gpu_samples` | One reading of a GPU or MIG slice | `cluster`, `node`, `gpu_uuid` (else `gpu`), `ts` |
| `host_samples` | One reading of a node | `cluster`, `node`, `ts` |
| `cgroup_samples` | One reading of a job on a node | `cluster`, `node`, `run_id`, `ts` |
| `events` | Something that happened | None |
| `features` | One GPU in the window that starts at `ts` | As `gpu_samples` |
| `findings` | A revision of an [incident](findings.md) | `id`, `revision` |
| `jobs` | A revision of a run | `id`, `revision` |

A key repeats where a log repeats a timestamp or a node's clock went back. The greatest `revision` is the
latest.

## Labels

| Column | Meaning |
|---|---|
| `cluster`, `node` | Where it was measured |
| `gpu`, `gpu_uuid`, `gpu_model`, `pci_bus_id` | The GPU's index, and its identity |
| `parent_uuid` | For a MIG slice, its GPU |
| `job`, `user`, `namespace` | The owner. Of several tenants, the one with most memory |
| `run_id` | One run of a job. Names recur, so join on this |
| `other_jobs` | The GPU's other tenants |
| `command` | Under a scheduler, which gives `job` its name: the program that the owner runs on the GPU |
| `cgroup` | The job's cgroup |
| `simulated` | Made by the simulator |
| `late` | The sample came after its window had closed, and is in no feature |
| `invalid` | The sample's metrics that were out of range, and are therefore null |
"""

EVENTS = """\
## events

Beside the labels: `kind`, `source` (the collector), `code` and `detail`.

| `kind` | Meaning |
|---|---|
| `xid` | The driver logged the Xid in `code` |
| `oom_kill` | The kernel killed a process for memory |
| `gpu_lost`, `gpu_reset`, `reboot` | As they say; a reload of the driver counts as a reset |
| `collector_unavailable` | It has nothing to read on this node |
| `collector_failed`, `collector_recovered` | It hangs or fails; it works again |
| `collector_silent` | It has stayed failed |
| `agent_started`, `node_stopped` | A run of the agent began; it ended cleanly |
| `node_silent`, `node_back`, `node_forgotten` | A node went quiet; returned; is no longer expected |
| `samples_dropped` | The agent could not keep `code` samples |
| `message_rejected` | A message could not be read; `detail` says where and why |
"""

FEATURES = """\
## features

Beside the labels and the columns below, a row has:

- each GPU metric under its own name, but for the clock reasons and `energy_j`: the window's mean, or the
  highest value for bytes, counts, links and flags;
- the mean of each host metric as `host_NAME`, and of each of the owner's cgroup metrics as `job_NAME`.

A node that reports no GPU has one row per window, with `gpu` null.
"""

JOBS = """\
## jobs

| Column | Meaning |
|---|---|
| `start`, `end` | When it was first and last seen on a GPU; `end` is null while it runs |
| `nodes`, `gpus` | Its nodes, and how many GPUs or MIG slices it used |
| `gpu_time_s` | Sampled time, added up over its GPUs |
| `utilization_pct`, `gpu_memory_peak_bytes` | The mean, and the highest on any one GPU |
| `energy_j` | Of its GPUs |
| `imported` | From a log |
"""


def _table(header: list[str], rows: list[list[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *rows])


def _metric(metric: Metric) -> list[str]:
    low, high = metric.range
    return [str(metric.id), f"`{metric.name}`", metric.doc, f"{low:g} to {high:g}"]


def _sources(metric: Metric) -> list[str]:
    names = (", ".join(f"`{name}`" for name in each) for each in (metric.smi, metric.dmon, metric.dcgm))
    return [f"`{metric.name}`", metric.nvml, *names]


def render() -> str:
    samples = [
        f"## {table}\n\n" + _table(["Id", "Column", "Meaning", "Range"], [_metric(m) for m in metrics])
        for table, metrics in METRICS.items()
    ]
    derived = _table(["Column", "Meaning"], [[f"`{name}`", doc] for name, doc in DERIVED.items()])
    sources = _table(
        ["Column", "NVML", "nvidia-smi", "dmon", "DCGM"], [_sources(m) for m in METRICS["gpu_samples"]]
    )
    other_names = f"## GPU metrics under other tools' names\n\n{sources}"
    return "\n".join([INTRODUCTION, FEATURES, derived, *samples, EVENTS, JOBS, other_names])


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
