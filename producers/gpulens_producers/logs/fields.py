"""What a column's name means: which metric or label it is, and in what unit."""

import difflib
import re
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from gpulens_core.metrics.clock_reasons import ClockReason
from gpulens_core.metrics.gpu import GPU_METRICS
from gpulens_core.metrics.model import MIB, unit_of

XID = "xid"
REASON_PREFIX = "reason:"

# For each of our units, the factor from other units. NVIDIA's tools write "MB" for MiB.
_UNITS: dict[str, dict[str, float]] = {
    "%": {"%": 1, "pct": 1, "percent": 1, "ratio": 100},
    "bytes": {"b": 1, "bytes": 1, "kib": 1024, "kb": 1024, "mib": MIB, "mb": MIB, "gib": 2**30, "gb": 2**30},
    "bytes/s": {"b/s": 1, "kb/s": 1e3, "mb/s": 1e6, "gb/s": 1e9, "kib/s": 1024, "mib/s": MIB, "gib/s": 2**30},
    "°C": {"c": 1, "°c": 1, "degc": 1, "celsius": 1},
    "W": {"w": 1, "watts": 1, "mw": 1e-3, "kw": 1e3},
    "MHz": {"mhz": 1, "hz": 1e-6, "hertz": 1e-6, "khz": 1e-3, "ghz": 1e3},
    "s": {"s": 1, "ms": 1e-3, "us": 1e-6, "ns": 1e-9, "utc": 1},
    "J": {"j": 1, "joules": 1, "mj": 1e-3, "kj": 1e3},
}

# The first name that has a value wins. Prometheus's own `job` is the scrape job, and owns nothing.
LABEL_NAMES = {
    "gpu": ("index", "gpu", "gpu_index", "gpu_id", "gpu_idx"),
    "gpu_uuid": ("uuid", "gpu_uuid"),
    "gpu_model": ("modelName", "gpu_name", "gpu_model", "name"),
    "pci_bus_id": ("pci.bus_id", "gpu_bus_id"),
    "mig_instance": ("GPU_I_ID",),
    "node": ("Hostname", "node", "kubernetes_node", "nodename", "host"),
    "instance": ("exported_instance", "instance"),
    "job": ("hpc_job", "job_id", "slurm_job_id", "exported_pod", "pod", "pod_name"),
    "namespace": ("exported_namespace", "namespace", "pod_namespace"),
    "user": ("user",),
}
_OTHER_NAMES = {
    "ts": ("timestamp", "ts", "datetime", "date_time", "time_stamp", "time"),
    "date": ("date",),
    "metric": ("metric_name", "metric", "__name__", "field_name", "field"),
    "value": ("value", "metric_value"),
    "labels": ("labels", "labels_raw"),
    XID: ("DCGM_FI_DEV_XID_ERRORS", "DCGM_FI_DEV_XID_ERROR"),
}
_DMON_REASONS = {"pviol": ClockReason.SW_POWER_CAP, "tviol": ClockReason.SW_THERMAL_SLOWDOWN}
_BRACKETED_UNIT = re.compile(r"(.*?)[\[(]([^\[\]()]*)[\])]")
_TRAILING_UNIT = re.compile(r"(.*)[ _]([^ _]+)")


@dataclass(frozen=True)
class Field:
    name: str
    target: str  # a metric, a label, REASON_PREFIX and a bit, or a key of _OTHER_NAMES
    rank: int  # among fields with one target, the lowest wins
    factor: float = 1  # from the tool's default unit to ours
    stated_factor: float | None = None  # from the unit in the name, if it has one

    @property
    def is_reading(self) -> bool:
        return self.target == XID or not (self.target in LABEL_NAMES or self.target in _OTHER_NAMES)

    @property
    def units(self) -> Mapping[str, float]:
        return _UNITS.get("s" if self.target == "ts" else unit_of(self.target), {})

    @property
    def may_be_ratio(self) -> bool:
        """DCGM 4.6 gives these from 0 to 100, and dcgm-exporter 4.9 from 0 to 1."""
        return self.factor == 1 and self.stated_factor is None and key(self.name).endswith("_ratio")


def key(name: str) -> str:
    """A name without its case and punctuation, which people and tools change freely."""
    words = re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", name).lower())
    return "__name__" if name.strip() == "__name__" else "_".join(words)


def _reason(name: str, reason: ClockReason) -> Field:
    return Field(name, f"{REASON_PREFIX}{reason.value}", 0)


def _common_fields() -> Iterator[Field]:
    for target, names in (LABEL_NAMES | _OTHER_NAMES).items():
        yield from (Field(name, target, rank) for rank, name in enumerate(names))
    for metric in GPU_METRICS:
        factors = {metric.name: 1.0, **metric.smi, **metric.dcgm}
        yield from (Field(name, metric.name, rank, factors[name]) for rank, name in enumerate(factors))
    for reason in ClockReason:
        for family in ("clocks_event_reasons", "clocks_throttle_reasons"):
            yield _reason(f"{family}.{reason.name}", reason)


def _dmon_fields() -> Iterator[Field]:
    for metric in GPU_METRICS:
        yield from (Field(name, metric.name, 0, factor) for name, factor in metric.dmon.items())
    yield from (_reason(name, reason) for name, reason in _DMON_REASONS.items())


Vocabulary = Mapping[str, Field]
COMMON: Vocabulary = {key(field.name): field for field in _common_fields()}
# Names as short as "mem" and "temp" mean something else in other tables.
DMON: Vocabulary = {**COMMON, **{key(field.name): field for field in _dmon_fields()}}


def resolve(name: str, renames: Mapping[str, str], vocabulary: Vocabulary = COMMON) -> Field | None:
    """What a column is; None if that is unknown, or if its unit does not fit (`memory.used [%]`)."""
    bare, unit = _split_unit(name)
    for old, new in renames.items():
        if key(old) in (key(name), key(bare)):
            field = meaning(new, unit)
            return field and replace(field, name=bare, rank=-1, stated_factor=_factor_of(field))
    return _look_up(bare, unit, vocabulary)


def meaning(name: str, unit: str = "") -> Field | None:
    """The field that a user means by a name. `unit` counts if the name has none and it fits."""
    bare, own_unit = _split_unit(name)
    if key(bare) == "job":
        return Field(name, "job", 0)
    return _look_up(bare, own_unit or unit, DMON) or _look_up(bare, own_unit, DMON)


def _factor_of(field: Field) -> float:
    return field.stated_factor or field.factor


def _split_unit(name: str) -> tuple[str, str]:
    name = unicodedata.normalize("NFKC", name).strip()
    found = _BRACKETED_UNIT.fullmatch(name)
    return (found[1].strip(), re.sub(r"[^\w%/]", "", found[2].lower())) if found else (name, "")


def _look_up(name: str, unit: str, vocabulary: Vocabulary) -> Field | None:
    field = vocabulary.get(key(name))
    if field is None and not unit and (found := _TRAILING_UNIT.fullmatch(name)):  # power_draw_w
        field, unit = vocabulary.get(key(found[1])), found[2].lower()
        if field and unit not in field.units:
            return None
    if field is None or (unit and field.target == "gpu"):  # "GPU (%)" is no index
        return None
    if unit and field.is_reading and field.units and unit not in field.units:
        return None
    return replace(field, name=name, stated_factor=field.units.get(unit))


def nearest_name(name: str) -> str:
    return COMMON[difflib.get_close_matches(key(name), COMMON, 1, cutoff=0)[0]].name
