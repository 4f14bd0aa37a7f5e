"""What each Xid means, who is to blame, and what to do.

Xids 45 and 154 only follow from another, so they are stored as events and raise nothing.
"""

from typing import NamedTuple

import polars as pl

from gpulens_core.records import EventKind
from gpulens_detectors.rule import Evidence, Figure, figures


class Xid(NamedTuple):
    meaning: str
    action: str


_RESET = (
    "Drain the node and reset the GPU (nvidia-smi -r) or reboot. If it comes back, report it to the vendor."
)
_REPLACE = "Drain the node and reset the GPU, then run the vendor's diagnostics: the card may need replacing."
_LINK = "Drain the node, check nvidia-smi nvlink -e and the fabric manager's log, and reset the GPUs."
_WATCH = "Nothing at once. Reset the GPU when it is next free, and have it tested if this recurs."
_DEBUG = (
    "Restart the job, and run it under compute-sanitizer if it fails again. If different jobs fail on this "
    "one GPU, suspect the card."
)

FATAL = {
    46: Xid("the GPU stopped processing", _RESET),
    48: Xid("a double-bit memory error", _REPLACE),
    61: Xid("an internal microcontroller hit a breakpoint", _RESET),
    62: Xid("an internal microcontroller halted", _RESET),
    64: Xid("a failing memory row could not be remapped", _REPLACE),
    74: Xid("an NVLink error", _LINK),
    79: Xid(
        "the GPU has fallen off the bus",
        "Drain and reboot the node. If it comes back, have the GPU's seating, riser and power checked.",
    ),
    95: Xid("an uncontained memory error", _REPLACE),
    119: Xid("the GPU's firmware (GSP) stopped answering", _RESET),
    120: Xid("the GPU's firmware (GSP) failed", _RESET),
    140: Xid("an unrecovered memory error", _REPLACE),
    143: Xid("the GPU failed to initialize", _RESET),
}
DEGRADED = {
    54: Xid("auxiliary power is not connected", "Check the GPU's power cables."),
    63: Xid("a failing memory row is to be remapped", _WATCH),
    92: Xid("a high rate of corrected memory errors", _WATCH),
    94: Xid("a contained memory error", "Restart the job that it hit; other jobs are safe. " + _WATCH),
    109: Xid("a context switch timed out, for which the job or the GPU may be to blame", _WATCH),
} | dict.fromkeys(range(144, 151), Xid("an NVLink error, which may not be fatal", _LINK))
APPLICATION = {
    8: Xid("a kernel ran too long and was stopped", _DEBUG),
    13: Xid("a kernel raised an exception", _DEBUG),
    31: Xid("a kernel touched an illegal address", _DEBUG),
    32: Xid("a corrupt command stream", _DEBUG),
    43: Xid("a program was stopped after a fault of its own", _DEBUG),
    68: Xid("the video decoder raised an exception", _DEBUG),
    69: Xid("the graphics engine was given an illegal command", _DEBUG),
}
CONSEQUENCES = (45, 154)
KNOWN = FATAL | DEGRADED | APPLICATION

IS_XID = pl.col("kind") == EventKind.XID
# The first is the cause; those after it often follow from it.
EVIDENCE = {
    "xid": Figure(pl.col("code"), "first"),
    "latest_xid": Figure(pl.col("code"), "last"),
    **figures("first", "pci_bus_id", "detail"),
}


def is_one_of(codes: dict[int, Xid]) -> pl.Expr:
    return IS_XID & pl.col("code").is_in(list(codes))


def explain(evidence: Evidence) -> tuple[str, str]:
    code, count = evidence["xid"], evidence["count"]
    xid = KNOWN.get(code, Xid("gpulens does not know this code", "Look it up in NVIDIA's Xid catalog."))
    detail, latest = f"Xid {code}, {xid.meaning}", evidence["latest_xid"]
    if latest != code and latest in KNOWN:
        detail += f", and last Xid {latest}, {KNOWN[latest].meaning}"
    return detail + (f" ({count} Xids in all)" if count > 1 else ""), xid.action
