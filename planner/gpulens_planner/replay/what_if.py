"""What an administrator would change, as typed: `gpus=+64,right-size`."""

import re
from dataclasses import dataclass

from gpulens_core.errors import UserError

WHOLE = {"gpus": 1000, "cpus": 1000, "memory_bytes": 1}  # one of each, in the units of a replay

_NUMBER = r"[0-9]{1,9}(?:\.[0-9]{1,9})?"
_CHANGE = re.compile(
    rf"(?:(?P<cluster>.+?)\s*/\s*)?(?P<resource>gpus|cpus|memory)(?::(?P<model>.+?))?\s*=\s*"
    rf"(?P<sign>[+-]?)\s*(?P<number>{_NUMBER})\s*(?P<unit>%|[GT](?:iB)?|)",
    re.IGNORECASE,
)
_CLOUD = re.compile(rf"cloud\s*=\s*({_NUMBER})(?:\s*@\s*({_NUMBER})\s*([smhd]))?")
_BYTES = {"g": 2**30, "t": 2**40}
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
_SWITCHES = ("right-size", "exact-limits", "route")
_EXAMPLES = "gpus=512, gpus=+64, gpus:a100=+8, cpus=-10%, memory=4T or CLUSTER/gpus=+64"


@dataclass(frozen=True)
class Change:
    cluster: str | None  # None for the total over all of them
    resource: str
    times: float  # the new amount is the old one times this,
    plus: float  # plus this


@dataclass(frozen=True)
class Cloud:
    hour_price: float
    after_s: float


@dataclass(frozen=True)
class WhatIf:
    text: str | None = None
    changes: tuple[Change, ...] = ()
    right_size: bool = False
    exact_limits: bool = False
    route: bool = False
    cloud: Cloud | None = None


def parse_what_if(text: str) -> WhatIf:
    terms, changes, cloud = _terms(text), [], None
    for term in terms or [text]:
        if change := _change(term):
            changes.append(change)
        elif found := _CLOUD.fullmatch(term.lower()):
            cloud = Cloud(float(found[1]), float(found[2] or 1) * _SECONDS[found[3] or "h"])
        elif term.lower() not in _SWITCHES:
            raise UserError(
                f"{term!r} is not a what-if. Give {', '.join(_SWITCHES)}, cloud=PRICE, cloud=PRICE@30m, "
                f"or a capacity such as {_EXAMPLES}."
            )
    targets = [(each.cluster, each.resource) for each in changes]
    if len(set(targets)) < len(targets) or sum(term.lower().startswith("cloud=") for term in terms) > 1:
        raise UserError(f"{text!r} changes one thing twice. To try both, give each as a what-if of its own.")
    right_size, exact_limits, route = (switch in map(str.lower, terms) for switch in _SWITCHES)
    return WhatIf(",".join(terms), tuple(changes), right_size, exact_limits, route, cloud)


def parse_capacity(text: str) -> list[Change]:
    changes = []
    for term in _terms(text):
        if not (change := _change(term)):
            raise UserError(f"{term!r} is not a capacity, such as {_EXAMPLES}.")
        changes.append(change)
    return changes


def model_resource(model: str) -> str:
    return f"gpus:{model.lower()}"


def _terms(text: str) -> list[str]:
    return [term.strip() for term in text.split(",") if term.strip()]


def _change(term: str) -> Change | None:
    if not (found := _CHANGE.fullmatch(term)):
        return None
    resource, unit = found["resource"].lower(), found["unit"][:1].lower()
    number, is_relative = float(found["sign"] + found["number"]), bool(found["sign"])
    scale = _BYTES.get(unit) if resource == "memory" else None if unit else WHOLE[resource]
    if (found["model"] and resource != "gpus") or not (scale or unit == "%"):
        return None
    name = model_resource(found["model"]) if found["model"] else resource.replace("memory", "memory_bytes")
    if scale:
        return Change(found["cluster"], name, is_relative, number * scale)
    return Change(found["cluster"], name, is_relative + number / 100, 0)
