"""A job's CPUs, memory or GPUs sit badly in its node. The agent measures the placement; this weighs it."""

import polars as pl

from gpulens_core.findings import quantity
from gpulens_core.settings.detectors import DetectorSettings
from gpulens_core.topology import Scatter
from gpulens_detectors.rule import GPU_AND_RUN, INFO, WARNING, Evidence, Figure, Rule, figures

_WORKING_PCT = 15
# GPUs that send less than this work apart, as a Deployment's replicas do, and need no link between them.
_EXCHANGE_BYTES_PER_S = 100e6
_FIRST_LANE_BYTES_PER_S = 0.25e9  # each generation of PCIe about doubles it

_KUBELET = (
    "Give the pod whole CPUs, with requests equal to limits, and set `cpuManagerPolicy: static` and "
    "`topologyManagerPolicy: restricted` in the kubelet's configuration"
)
# By what is wrong, and then by scheduler.
_FIXES = {
    "cpus": {
        "slurm": "Submit with `--gres-flags=enforce-binding`, which needs `Cores=` or `AutoDetect=nvml` in "
        "gres.conf. With a task for each GPU, add `--gpu-bind=closest` to srun.",
        "kubernetes": f"{_KUBELET}.",
        None: "Start it with `numactl --cpunodebind=N`, where N is the GPU's NUMA node in "
        "`nvidia-smi topo -m`, or do not pin it.",
    },
    "memory": {
        "slurm": "Submit with `--gres-flags=enforce-binding`, and see what else sets its cpuset.mems.",
        "kubernetes": "Set `topologyManagerPolicy: restricted` in the kubelet's configuration, so that its "
        "memory manager takes the GPU's NUMA node.",
        None: "Add the GPU's NUMA node, from `nvidia-smi topo -m`, to its cpuset.mems (`--cpuset-mems` in "
        "Docker).",
    },
    "nvlink": {
        "slurm": "Have gres.conf give `Links=`, or `AutoDetect=nvml`, so that Slurm prefers linked GPUs, and "
        "ask for GPUs in whole linked sets.",
        "kubernetes": "Ask for all the GPUs in one container, in whole linked sets: NVIDIA's device plugin "
        "then prefers linked ones where they are free.",
        None: "Set CUDA_VISIBLE_DEVICES to GPUs that `nvidia-smi topo -m` shows as NV to each other.",
    },
    "sockets": {
        "slurm": "Ask for the GPUs by socket, as in `--sockets-per-node=1 --gpus-per-socket=N`.",
        "kubernetes": "Ask for all the GPUs in one container, and set `topologyManagerPolicy: restricted` in "
        "the kubelet's configuration.",
        None: "Set CUDA_VISIBLE_DEVICES to GPUs with no SYS between them in `nvidia-smi topo -m`.",
    },
}
_REASONS = {
    "nvlink": "the job's GPUs are not all joined by NVLink, though the node has a better joined set",
    "sockets": "the job's GPUs talk across sockets, though they would fit on fewer",
    "cpus": "{remote_cpu_pct:.0f}% of the CPUs allowed to the GPU's process are on another socket",
    "memory": "the memory of the GPU's process is confined to another socket",
}


def rules(settings: DetectorSettings) -> list[Rule]:
    limits, level = settings.misplacement, pl.col("scatter_level")
    sent, received = pl.col("pcie_tx_bytes_per_s"), pl.col("pcie_rx_bytes_per_s")
    far_cpus, far_memory = (pl.col(f"remote_{name}_pct") >= limits.remote_pct for name in ("cpu", "memory"))
    scattered = (level > Scatter.NONE.value) & (sent >= _EXCHANGE_BYTES_PER_S)
    # A GPU looks busy while it exchanges data with others, so only a wait for the host shows as one.
    slow_exchange = scattered & (sent >= limits.heavy_traffic_bytes_per_s)
    waits = (pl.col("wait_pct") >= limits.wait_pct) & pl.col("stalled_on").is_null() & ~pl.col("serving")
    slow_feed = (far_cpus | far_memory) & (sent + received >= limits.heavy_traffic_bytes_per_s) & waits
    link_bytes_per_s = _FIRST_LANE_BYTES_PER_S * 2.0 ** (pl.col("pcie_generation") - 1) * pl.col("pcie_lanes")
    scheduler = pl.col("run_id").str.extract("^(slurm|k8s)-").replace("k8s", "kubernetes")
    return [
        Rule(
            name="misplaced",
            kind="misplacement",
            headline="Misplacement",
            when=(far_cpus | far_memory | scattered) & (pl.col("activity_pct") >= _WORKING_PCT),
            severity=pl.when(slow_exchange | slow_feed).then(WARNING).otherwise(INFO),
            subject=GPU_AND_RUN,
            group_by="run",
            hold_s=limits.hold_s,
            clear_s=limits.clear_s,
            lost_share=pl.when(slow_exchange & (level == Scatter.NO_NVLINK.value)).then(
                (sent / link_bytes_per_s).clip(0, 1)
            ),
            evidence=figures("mean", "wait_pct", "pcie_tx_bytes_per_s", "pcie_rx_bytes_per_s")
            | {
                "remote_cpu_pct": Figure(pl.when(far_cpus).then("remote_cpu_pct"), "max"),
                "remote_memory_pct": Figure(pl.when(far_memory).then("remote_memory_pct"), "max"),
                "scatter_level": Figure(pl.when(scattered).then(level), "max"),
                "harmed_pct": Figure((slow_exchange | slow_feed).fill_null(False) * 100.0, "mean"),
                "scheduler": Figure(scheduler, "last"),
            },
            explain=_explain,
            shared=pl.col("run_id"),
        )
    ]


def _explain(evidence: Evidence) -> tuple[str, str]:
    level = evidence.get("scatter_level")
    found = {
        "nvlink": level == Scatter.NO_NVLINK,
        "sockets": level == Scatter.SOCKETS,
        "cpus": "remote_cpu_pct" in evidence,
        "memory": "remote_memory_pct" in evidence,
    }
    wrong = [name for name in found if found[name]]
    reasons = ", and ".join(_REASONS[name].format_map(evidence) for name in wrong)
    fixes = " ".join(_FIXES[name][evidence.get("scheduler")] for name in wrong)
    return f"{reasons}; {_harm(evidence)}", fixes


def _harm(evidence: Evidence) -> str:
    if not evidence["harmed_pct"]:
        return "nothing shows that this slows the job"
    moved = quantity(evidence["pcie_tx_bytes_per_s"] + evidence.get("pcie_rx_bytes_per_s", 0), "bytes/s")
    waits = "" if "scatter_level" in evidence else f" and waits {evidence['wait_pct']:.0f}% of the time"
    return f"the GPU moves {moved} over PCIe{waits}"
