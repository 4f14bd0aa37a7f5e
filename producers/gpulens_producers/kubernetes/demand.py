"""What a pod asks for, summed as the scheduler does."""

import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import NamedTuple

from gpulens_producers.kubernetes.objects import Container, PodSpec, Quantities

# Anyone may ask for more than a message can carry.
MOST_GPUS, MOST = 2**31 - 1, float(2**62)
MODEL_LABELS = ("nvidia.com/gpu.product", "cloud.google.com/gke-accelerator")

_QUANTITY = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)([numkMGTPE]|[KMGTPE]i)?")
_FACTORS = (
    {None: 1.0, "n": 1e-9, "u": 1e-6, "m": 1e-3}
    | {unit: 1e3**power for power, unit in enumerate("kMGTPE", 1)}
    | {f"{unit}i": 1024.0**power for power, unit in enumerate("KMGTPE", 1)}
)


class Demand(NamedTuple):
    cpus: float = 0.0
    memory_bytes: float = 0.0
    gpus: tuple[tuple[str, int], ...] = ()  # each resource's name and count
    has_claims: bool = False  # it asks for devices through DRA, which may be GPUs
    gpu_model: str | None = None

    @property
    def gpu_count(self) -> int:
        return sum(count for _, count in self.gpus)

    @property
    def wants_gpus(self) -> bool:
        return bool(self.gpus) or self.has_claims


@lru_cache(maxsize=4096)
def quantity(text: str | float) -> float:
    """Such as "500m", "1.5Gi" or "1e3". Only a template that no one has checked can hold anything else."""
    found = _QUANTITY.fullmatch(str(text).strip())
    return min(max(float(found[1]) * _FACTORS[found[2]], 0.0), MOST) if found else 0.0


def amounts(quantities: Quantities | None) -> dict[str, float]:
    return {name: quantity(text) for name, text in quantities.items()} if quantities else {}


def requests(spec: PodSpec) -> dict[str, float]:
    """Init containers run one by one, each beside the sidecars before it. Sidecars stay."""
    sidecars: dict[str, float] = {}
    phases = []
    for container in spec.init_containers:
        phases.append(_added([sidecars, _asked(container)]))
        if container.restart_policy == "Always":
            sidecars = phases[-1]
    running = _added([sidecars, *map(_asked, spec.containers)])
    for phase in phases:
        running |= {name: amount for name, amount in phase.items() if amount > running.get(name, 0)}
    return _added([running | amounts(spec.resources.requests), amounts(spec.overhead)])


def gpu_counts(resources: Mapping[str, float], patterns: tuple[str, ...]) -> tuple[tuple[str, int], ...]:
    return tuple(
        (name, int(min(count, MOST_GPUS)))
        for name, count in sorted(resources.items())
        if count >= 1 and is_gpu(name, patterns)
    )


def demand_of(spec: PodSpec, patterns: tuple[str, ...]) -> Demand:
    asked = requests(spec)
    gpus = gpu_counts(asked, patterns)
    profiles = (name.partition("/mig-")[2].removesuffix(".shared") for name, _ in gpus)
    model = next(filter(None, profiles), None) or model_in(spec.node_selector or {})
    return Demand(asked.get("cpu", 0.0), asked.get("memory", 0.0), gpus, bool(spec.resource_claims), model)


def model_in(labels: Mapping[str, str]) -> str | None:
    return next((labels[key] for key in MODEL_LABELS if labels.get(key)), None)


@lru_cache(maxsize=1024)
def is_gpu(resource: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(resource, pattern) for pattern in patterns)


def _asked(container: Container) -> dict[str, float]:
    # A pod gets its limits as its requests when it is made. A template does not.
    return amounts(container.resources.limits) | amounts(container.resources.requests)


def _added(parts: Iterable[Mapping[str, float]]) -> dict[str, float]:
    total: dict[str, float] = {}
    for part in parts:
        for name, amount in part.items():
            total[name] = total.get(name, 0.0) + amount
    return total
