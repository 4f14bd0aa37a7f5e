"""Gathers a scrape's series into GPUs and MIG slices, each with the owners that its labels name."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from gpulens_core.records import MAX_LABEL_CHARS, Subject
from gpulens_producers.collectors.base import GpuReading
from gpulens_producers.collectors.dcgm.scrape import BadScrape
from gpulens_producers.collectors.dcgm.series import Series, Units
from gpulens_producers.kernel_messages import normal_pci
from gpulens_producers.logs.exposition import EXPORTER_POD, MAX_GPU_INDEX, parse_labels
from gpulens_producers.logs.fields import LABEL_NAMES, Field

MOST_DEVICES = 256
_NUMBER = re.compile(r"(?:nvidia)?([0-9]{1,4})")
# The exporter repeats a split GPU's other fields on each of its slices.
_OF_A_SLICE = frozenset(
    {"engine_active_pct", "sm_active_pct", "sm_occupancy_pct", "tensor_active_pct", "dram_active_pct"}
    | {"memory_used_bytes", "memory_free_bytes", "memory_total_bytes"}
)
_UNKNOWN_UNDER_MIG = frozenset({"utilization_pct", "memory_busy_pct"})  # DCGM gives 0, however busy


class _Place(NamedTuple):
    """What a series' labels say."""

    gpu: Subject
    device: int | None
    instance: int | None
    profile: str | None
    owner: Subject | None


@dataclass
class _Device:
    place: _Place
    values: dict[Field, float] = field(default_factory=dict)
    owners: set[Subject] = field(default_factory=set)


def gather(series: list[Series], units: Units) -> list[GpuReading]:
    """Each GPU comes before its slices."""
    gpus: defaultdict[str | None, dict[int | None, _Device]] = defaultdict(dict)
    for each in series:
        if (place := _place(each.labels)) is None:
            continue
        devices = gpus[place.gpu.gpu_uuid]
        for instance in {None, place.instance} - devices.keys():
            devices[instance] = _Device(place)
            if sum(map(len, gpus.values())) > MOST_DEVICES:
                raise BadScrape(f"it lists over {MOST_DEVICES} GPUs and slices, so it is not one node's")
        if place.owner:
            devices[place.instance].owners.add(place.owner)
        values = devices[place.instance if each.field.target in _OF_A_SLICE else None].values
        # A shared GPU's series repeat for each job, with the whole or a part of it: never a sum.
        values[each.field] = max(each.value, values.get(each.field, each.value))
    return [reading for devices in gpus.values() for reading in _readings(devices, units)]


def _readings(devices: Mapping[int | None, _Device], units: Units) -> list[GpuReading]:
    def reading(subject: Subject, device: _Device, instance: int | None) -> GpuReading:
        owners = tuple(sorted(device.owners, key=lambda owner: (owner.job, owner.run_id)))
        return GpuReading(subject, units.convert(device.values), None, device.place.device, instance, owners)

    gpu = devices[None].place.gpu
    whole = reading(gpu, devices[None], None)
    slices = [
        reading(_slice_of(gpu, instance, devices[instance].place.profile), devices[instance], instance)
        for instance in sorted(key for key in devices if key is not None)
    ]
    if slices or whole.values.get("mig_enabled") == 1:
        left_out = _OF_A_SLICE | _UNKNOWN_UNDER_MIG
        values = {name: value for name, value in whole.values.items() if name not in left_out}
        whole = GpuReading(gpu, values | {"mig_enabled": 1}, None, whole.minor)
    return [whole, *slices]


def _slice_of(gpu: Subject, instance: int, profile: str | None) -> Subject:
    """The exporter does not give a slice's own UUID."""
    model = " ".join(filter(None, (gpu.gpu_model, profile and f"MIG {profile}")))[:MAX_LABEL_CHARS]
    uuid = f"MIG-{gpu.gpu_uuid}/{instance}"[:MAX_LABEL_CHARS]
    return Subject(gpu.gpu, uuid, model or None, parent_uuid=gpu.gpu_uuid)


@lru_cache(maxsize=MOST_DEVICES)
def _place(text: str) -> _Place | None:
    """None for a series of something else, such as an NVSwitch or a CPU."""
    labels = {name.lower(): value[:MAX_LABEL_CHARS] for name, value in parse_labels(text).items() if value}

    def label(target: str) -> str | None:
        return next(filter(None, (labels.get(name.lower()) for name in LABEL_NAMES[target])), None)

    if not (uuid := label("gpu_uuid")):
        return None
    pci = labels.get("pci_bus_id")
    gpu = Subject(_number(labels.get("gpu")), uuid, label("gpu_model"), pci and normal_pci(pci))
    job = label("job")
    owner = _owner(job, label("namespace"), labels) if job and EXPORTER_POD not in job else None
    instance = _number(label("mig_instance"))
    return _Place(gpu, _number(labels.get("device")), instance, labels.get("gpu_i_profile"), owner)


def _owner(job: str, namespace: str | None, labels: Mapping[str, str]) -> Subject:
    """The id depends on no node, so an `hpc_job` on many nodes is one run."""
    digest = hashlib.sha256(repr((job, namespace, labels.get("pod_uid"))).encode()).hexdigest()
    return Subject(job=job, run_id=f"dcgm-{digest[:16]}", namespace=namespace)


def _number(text: str | None) -> int | None:
    found = _NUMBER.fullmatch(text or "")
    return int(found[1]) if found and int(found[1]) <= MAX_GPU_INDEX else None
