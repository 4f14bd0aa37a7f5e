"""The healthy work that jobs do. docs/simulator.md says which recording each figure came from."""

import math
from dataclasses import dataclass, replace

Shares = tuple[tuple[int, str], ...]  # GPUs and workload of each slot


@dataclass(frozen=True)
class Workload:
    names: tuple[str, ...]
    demand_w: float  # what its kernels would draw at the highest clock, with no cap
    memory_share: float
    sm_active: float  # this and the next two are shares, while kernels run
    tensor_active: float
    dram_active: float
    nvlink_bytes_per_s: float = 0.0
    fabric_bytes_per_s: float = 0.0  # to other nodes over InfiniBand, if the job has several
    cycle_s: float = 2.5  # a training step, or a burst of requests, at the highest clock
    duty: float = 0.99  # the share of a cycle with kernels running, when data is ready
    burstiness: float = 0.0  # how much the gaps between cycles vary
    loader_cores: float = 0.5  # this and the next two are per GPU, at full speed
    read_bytes_per_s: float = 2e6
    scratch_bytes_per_s: float = 0.0  # written behind to the local disk: nothing waits for it
    bulk_bytes_per_s: float = 0.0  # copied on its file server as fast as that allows
    checkpoint_every_s: float = math.inf
    lifetime_s: float = 3000.0  # the median
    longest_s: float = math.inf

    @property
    def reads_much(self) -> bool:
        """Whether the slowest storage that is simulated would hold it up."""
        return self.read_bytes_per_s > 10e6


WORKLOADS = {
    "pretraining": Workload(
        ("pretrain-llama-8b", "pretrain-moe", "train-diffusion"),
        demand_w=830,
        memory_share=0.87,
        sm_active=0.88,
        tensor_active=0.58,
        dram_active=0.37,
        nvlink_bytes_per_s=1.5e9,
        fabric_bytes_per_s=5e9,
        duty=0.9998,
        checkpoint_every_s=900,
    ),
    "pipeline": Workload(
        ("megatron-gpt-70b", "megatron-t5-xxl"),
        demand_w=425,
        memory_share=0.39,
        sm_active=0.45,
        tensor_active=0.11,
        dram_active=0.32,
        nvlink_bytes_per_s=50e9,
        fabric_bytes_per_s=0.5e9,
        duty=0.985,
        checkpoint_every_s=1200,
        lifetime_s=6000,
    ),
    "finetuning": Workload(
        ("finetune-mistral", "sft-qwen-7b", "dpo-gemma"),
        demand_w=590,
        memory_share=0.5,
        sm_active=0.72,
        tensor_active=0.4,
        dram_active=0.35,
        nvlink_bytes_per_s=4e9,
        fabric_bytes_per_s=2e9,
        duty=0.97,
        checkpoint_every_s=600,
        lifetime_s=1800,
    ),
    "vision": Workload(
        ("train-vit-large", "train-resnet", "train-clip"),
        demand_w=610,
        memory_share=0.62,
        sm_active=0.78,
        tensor_active=0.42,
        dram_active=0.45,
        nvlink_bytes_per_s=3e9,
        fabric_bytes_per_s=1e9,
        cycle_s=1.6,
        duty=0.96,
        loader_cores=4,
        read_bytes_per_s=120e6,
        checkpoint_every_s=900,
    ),
    "embedding": Workload(
        ("embed-corpus", "extract-features"),
        demand_w=540,
        memory_share=0.3,
        sm_active=0.7,
        tensor_active=0.45,
        dram_active=0.3,
        duty=0.95,
        loader_cores=2,
        read_bytes_per_s=60e6,
        scratch_bytes_per_s=300e6,
    ),
    "serving": Workload(
        ("vllm-serve", "tritonserver", "sglang-serve"),
        demand_w=600,
        memory_share=0.92,
        sm_active=0.65,
        tensor_active=0.15,
        dram_active=0.47,
        cycle_s=5,
        duty=0.45,
        burstiness=1.1,
        read_bytes_per_s=0,
        lifetime_s=20_000,
    ),
    # A model is loaded, and nothing runs.
    "idle": Workload(
        ("jupyter-lab",),
        demand_w=300,
        memory_share=0.2,
        sm_active=0,
        tensor_active=0,
        dram_active=0,
        duty=0,
        loader_cores=0,
        read_bytes_per_s=0,
        lifetime_s=400,
        longest_s=1500,  # any longer, and it would be an idle allocation
    ),
    # Small kernels, one after another: fully utilized, at the power of a GPU that only spins.
    "light": Workload(
        ("train-gnn", "ppo-rollouts", "md-simulation"),
        demand_w=170,
        memory_share=0.1,
        sm_active=0.12,
        tensor_active=0.01,
        dram_active=0.04,
        nvlink_bytes_per_s=0.2e9,
        fabric_bytes_per_s=0.05e9,
        duty=0.999,
        loader_cores=0,
        read_bytes_per_s=0,
    ),
}
WORKLOADS |= {
    "unnamed_serving": replace(WORKLOADS["serving"], names=("python", "ranker-prod", "app.py")),
    # These two bring shared faults, and take the fault's name for them.
    "bulk_io": replace(WORKLOADS["light"], bulk_bytes_per_s=400e6),
    "all_to_all": replace(WORKLOADS["finetuning"], fabric_bytes_per_s=24e9, checkpoint_every_s=math.inf),
}

# How healthy nodes are shared out, in turn. Together they take 32 nodes.
LAYOUTS: tuple[Shares, ...] = (
    ((8, "pretraining"),),
    ((4, "vision"), (2, "serving"), (1, "serving"), (1, "idle")),
    ((16, "pipeline"),),
    ((4, "embedding"), (4, "finetuning")),
    ((4, "serving"), (4, "vision")),
    ((16, "pretraining"),),
    ((32, "pretraining"),),
    ((4, "light"), (2, "unnamed_serving"), (1, "unnamed_serving"), (1, "light")),
    ((16, "vision"),),
    ((64, "pretraining"),),
    ((4, "finetuning"), (2, "finetuning"), (1, "finetuning"), (1, "vision")),
    ((32, "pipeline"),),
    ((16, "light"),),
    ((16, "finetuning"),),
)
