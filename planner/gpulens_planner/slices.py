"""MIG slices: which cards have them, and how much of a card each one is."""

import re
from typing import NamedTuple

import polars as pl

GIB = 2**30
_PROFILE = r"(\d)g\.\d+gb"
_QUARTERED = r"(?i)a30(?:\D|$)|pro.6000"
# Names round up: 1g.18gb has 16 GiB.
_USABLE_SHARE = 0.88
# By family and the card's memory in GB: the profiles that leave room for another, smallest first.
_PROFILES = {
    ("A30", 24): ("1g.6gb", "2g.12gb"),
    ("A100", 40): ("1g.5gb", "2g.10gb", "3g.20gb"),
    ("A100", 80): ("1g.10gb", "2g.20gb", "3g.40gb"),
    ("H100", 80): ("1g.10gb", "2g.20gb", "3g.40gb"),
    ("H100", 94): ("1g.12gb", "2g.24gb", "3g.47gb"),
    ("H200", 141): ("1g.18gb", "2g.35gb", "3g.71gb"),
    ("B200", 180): ("1g.23gb", "2g.45gb", "3g.90gb"),
}


class Slice(NamedTuple):
    name: str
    sm_share: float
    memory_bytes: float
    per_card: int


def is_slice(model: str | None) -> bool:
    return bool(re.search(_PROFILE, model or ""))


def card_share(model: pl.Expr) -> pl.Expr:
    """The share of a card's SMs that one device of this model is: 1 unless it names a slice."""
    parts = pl.when(model.str.contains(_QUARTERED)).then(4).otherwise(7)
    return (model.str.extract(_PROFILE).cast(pl.Float64) / parts).clip(upper_bound=1).fill_null(1.0)


def slices_of(model: str, memory_bytes: int) -> list[Slice]:
    """Nothing for a card that is not known to have any."""
    words = re.split(r"[^A-Z0-9]+", model.upper())
    for (family, memory_gb), names in _PROFILES.items():
        if family in words and abs(memory_bytes / GIB / memory_gb - 1) < 0.05 and not is_slice(model):
            return [_slice(name, 4 if family == "A30" else 7) for name in names]
    return []


def _slice(name: str, parts: int) -> Slice:
    compute, memory_gb = map(int, re.findall(r"\d+", name))
    return Slice(name, compute / parts, _USABLE_SHARE * memory_gb * GIB, parts // compute)
