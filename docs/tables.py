"""Writes tables.md from the table of metrics. Run it after adding a column."""

from pathlib import Path

from gpulens_core.feature_columns import DERIVED
from gpulens_core.hourly import HOURLY_DOCS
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
| `jobs` | A revision of a [run](jobs.md) | `id`, `revision` |
| `nodes` | What the scheduler has and has handed out on a node, from `ts` on | `cluster`, `node`, `ts` |
| `topology` | Where a GPU sits in its node, from `ts` on | `cluster`, `node`, `gpu_uuid`, `ts` |
| `gpu_hourly` | One GPU and run in the hour that starts at `ts` | `ts` and its labels |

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
| `id` | `CLUSTER/RUN_ID` |
| `scheduler`, `job_id` | `slurm` or `kubernetes`, and the id that users know: `123_4`, `Job/train` |
| `account`, `partition` | Whom it is charged to, and where it queued |
| `state`, `reason` | Its [state](jobs.md#states), and why it waits |
| `submitted`, `start`, `end` | The scheduler's times, else its first and last samples'; null until then |
| `wait_s`, `run_s` | From submission to start, and from start to end or to this revision |
| `time_limit_s`, `container` | Its time limit, and whether it is known to run in a container |
| `nodes`, `node_count` | Its nodes, and how many it was given or asks for |
| `gpus`, `gpu_model` | GPUs or MIG slices that it was given or asks for, else that it was seen on |
| `gpus_used` | Those that did real work |
| `gpu_allocated_s`, `gpu_time_s` | `gpus` times `run_s`; and sampled time, added up over its GPUs |
| `utilization_pct`, `sm_active_pct` | Means over its GPUs |
| `sm_active_peak_pct`, `power_peak_w` | The highest on any one GPU: of a window, and of a sample |
| `gpu_memory_peak_bytes`, `gpu_memory_total_bytes` | The most that any one GPU used, and had |
| `energy_j` | Of its GPUs |
| `power_limit_w`, `power_capped_pct` | One GPU's power limit, and the share of time spent at it |
| `cpus`, `cpu_used_cores` | CPUs that it was given, and its mean use of them, over all nodes |
| `memory_requested_bytes` | Host memory that it was given, over all nodes |
| `host_memory_peak_bytes` | Its most on one node: without page cache, unless it is from accounting |
| `io_read_bytes`, `io_write_bytes` | Its traffic to storage |
| `bottleneck` | [What most held it back](jobs.md#the-bottleneck) |
| `findings`, `lost_gpu_seconds` | Findings' ids, and [its part](jobs.md#what-is-counted-where) of the cost |
| `imported` | Known only from a log or from accounting |
"""

NODES = """\
## nodes

The [poller](jobs.md#the-poller) adds a row when a node changes, and every five minutes. Take a row to hold
until the node's next, and for at most 30 minutes.

| Column | Meaning |
|---|---|
| `schedulable`, `reason` | False when it is down, drained or cordoned, and why |
| `partitions`, `gpu_model` | In the scheduler's words |
| `gpus`, `cpus`, `memory_bytes` | What the scheduler may hand out |
| `gpus_allocated`, `cpus_allocated`, `memory_allocated_bytes` | What it has handed out |
"""

TOPOLOGY = """\
## topology

An agent adds a row for each GPU at its start, on a change, and daily.

| Column | Meaning |
|---|---|
| `gpu`, `gpu_uuid`, `pci_bus_id` | The GPU |
| `numa_node`, `local_cpus` | Its NUMA node, and the CPUs near it, as in `0-23,48-71` |
| `pcie_path` | The root complex and each bridge above it |
| `nvlink_peers` | The UUIDs of the GPUs that it reaches over NVLink |
"""

HOURLY = """\
## gpu_hourly

[Housekeeping](store.md#housekeeping) derives it from `features`, which it outlives. It is up to about three
hours behind.
"""


def _table(header: list[str], rows: list[list[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *rows])


def _meanings(docs: dict[str, str]) -> str:
    return _table(["Column", "Meaning"], [[f"`{name}`", doc] for name, doc in docs.items()])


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
    derived, hourly = _meanings(DERIVED), _meanings(HOURLY_DOCS)
    sources = _table(
        ["Column", "NVML", "nvidia-smi", "dmon", "DCGM"], [_sources(m) for m in METRICS["gpu_samples"]]
    )
    other_names = f"## GPU metrics under other tools' names\n\n{sources}"
    return "\n".join(
        [
            INTRODUCTION,
            FEATURES,
            derived,
            *samples,
            EVENTS,
            JOBS,
            NODES,
            TOPOLOGY,
            HOURLY,
            hourly,
            other_names,
        ]
    )


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
