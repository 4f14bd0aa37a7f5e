"""How Slurm spells host lists, durations, sizes and resources. What cannot be read is None."""

import math
import re
from collections.abc import Iterator
from itertools import islice, product
from typing import NamedTuple

MAX_ITEMS = 100_000  # n[1-9999999999] must not fill the memory

_HOST = re.compile(r"(?:[^,\[\]]|\[[^\[\]]*\])+")
_BRACKETS = re.compile(r"\[([^\[\]]*)\]")
_RANGE = re.compile(r"([0-9]{1,18})(?:-([0-9]{1,18}))?")
_DURATION = re.compile(r"(?:([0-9]{1,6})-)?(?:([0-9]{1,6}):)?([0-9]{1,6}):([0-9]{1,2}(?:\.[0-9]{1,6})?)")
_AMOUNT = re.compile(r"([0-9]{1,18}(?:\.[0-9]{1,9})?)([KMGTP]?)")
_UNITS = {letter: 1024**power for power, letter in enumerate("KMGTP", start=1)}
_NO_HOSTS = ("", "(null)", "None", "None assigned", "N/A", "n/a")
_GRES = re.compile(r"([^,()]+)((?:\([^()]*\))*)")


def parse_hostlist(text: str) -> tuple[str, ...]:
    """gpu[01-03,07],cpu1 is five hosts."""
    if text.strip() in _NO_HOSTS:
        return ()
    return tuple(islice((name for host in _HOST.findall(text.strip()) for name in _expand(host)), MAX_ITEMS))


def _expand(host: str) -> Iterator[str]:
    parts = _BRACKETS.split(host)  # text and ranges by turns
    return map("".join, product(*(_numbers(part) if i % 2 else [part] for i, part in enumerate(parts))))


def _numbers(ranges: str) -> Iterator[str]:
    found = (match for part in ranges.split(",") if (match := _RANGE.fullmatch(part)))
    numbers = (
        str(number).zfill(len(match[1]))
        for match in found
        for number in range(int(match[1]), int(match[2] or match[1]) + 1)
    )
    return islice(numbers, MAX_ITEMS)


def parse_duration(text: str) -> float | None:
    """Seconds from [DD-][HH:]MM:SS[.mmm]. UNLIMITED and the like are None."""
    if not (found := _DURATION.fullmatch(text.strip())):
        return None
    days, hours, minutes, seconds = (float(part or 0) for part in found.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


def parse_amount(text: str, unit: int = 1) -> float | None:
    """10.5G, in powers of 1024. A bare number is in `unit`s."""
    found = _AMOUNT.fullmatch(text.strip())
    amount = float(found[1]) * _UNITS.get(found[2], unit) if found else math.inf
    return amount if amount <= 2**62 else None


def parse_tres(text: str) -> dict[str, float]:
    """cpu=8,mem=64G,gres/gpu:a100=2 by name, with `mem` in bytes."""
    pairs = (item.strip().partition("=") for item in text.split(","))
    amounts = {name: parse_amount(value, 2**20 if name == "mem" else 1) for name, _, value in pairs}
    return {name: amount for name, amount in amounts.items() if amount is not None}


def gpus_of_tres(tres: dict[str, float]) -> tuple[int, str | None]:
    """The count and the types. The typed counts overlap the plain one, and gres/gpumem is no count."""
    typed = {name.split(":", 1)[1]: count for name, count in tres.items() if name.startswith("gres/gpu:")}
    return int(max(tres.get("gres/gpu", 0), sum(typed.values()))), ",".join(sorted(typed)) or None


class Gres(NamedTuple):
    name: str  # gpu, shard, mps…
    type: str | None
    amount: int
    indexes: frozenset[int]  # of the node's GPUs, where Slurm tells


def parse_gres(text: str) -> list[Gres]:
    """gpu:a100:2(IDX:0-1), gres:gpu:2, gres/gpu=2, shard:3(0/4,3/4) and gpu(IDX:0), in a list."""
    found = []
    # An unnamed type is spelled out, in brackets that would pass for the details.
    for item, details in _GRES.findall(text.replace(":(null)", "").strip()):
        name, *rest = re.split("[:=]", re.sub("^gres[:/]", "", item))
        count = parse_amount(rest[-1]) if rest else None
        types = [word for word in (rest if count is None else rest[:-1]) if word != "no_consume"]
        indexes = _indexes(details)
        amount = int(count) if count is not None else len(indexes) or 1
        found.append(Gres(name, types[0] if types else None, amount, indexes))
    return found


def _indexes(details: str) -> frozenset[int]:
    if listed := re.search(r"\(IDX:([0-9,-]+)", details):
        return frozenset(map(int, _numbers(listed[1])))
    # Shares are given as used/total for each GPU in turn.
    shares = re.findall(r"([0-9]+)/[0-9]+", details)
    return frozenset(index for index, used in enumerate(shares) if used.strip("0"))


def gpus_of_gres(text: str) -> tuple[int, str | None]:
    """The count and the types."""
    gpus = [gres for gres in parse_gres(text) if gres.name == "gpu"]
    return sum(gres.amount for gres in gpus), ",".join(sorted({g.type for g in gpus if g.type})) or None
