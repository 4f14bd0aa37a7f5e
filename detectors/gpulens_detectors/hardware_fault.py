"""A hardware Xid, ECC or row-remap trouble, a lost GPU, or a degraded link. Quiet does not mean repaired."""

from functools import partial

import polars as pl

from gpulens_core.records import EventKind
from gpulens_core.settings.detectors import DetectorSettings, Faults
from gpulens_detectors import early_warnings, xids
from gpulens_detectors.rule import (
    CRITICAL,
    INFO,
    WARNING,
    Evidence,
    Figure,
    Rule,
    critical_if,
    figures,
    phrase,
)

# A card may be replaced while its node is down. One that still reports its fault opens a new finding.
_fault = partial(
    Rule, kind="hardware_fault", headline="Hardware fault", group_by="subject", ended_by=(EventKind.REBOOT,)
)

_LINKS = {"pcie_lanes": "PCIe lanes", "pcie_generation": "PCIe generation", "nvlink_up_count": "NVLinks up"}


def rules(settings: DetectorSettings) -> list[Rule]:
    faults = [*_event_rules(settings.faults), *_memory_rules(), _link_rule(settings.faults)]
    return [*faults, *early_warnings.rules(settings)]


def _event_rules(limits: Faults) -> list[Rule]:
    lasting = partial(_fault, source="events", clear_s=None, ended_by=(EventKind.GPU_RESET, EventKind.REBOOT))
    xid = partial(lasting, evidence=xids.EVIDENCE, explain=xids.explain)
    unknown = xids.IS_XID & ~pl.col("code").is_in([*xids.KNOWN, *xids.CONSEQUENCES])
    return [
        xid(name="xid_fatal", when=xids.is_one_of(xids.FATAL), severity=CRITICAL, priority=6, role="fatal"),
        xid(name="xid_degraded", when=xids.is_one_of(xids.DEGRADED), priority=3),
        xid(name="xid_unknown", when=unknown, severity=INFO, clear_s=limits.clear_s, priority=-1),
        lasting(
            name="gpu_lost",
            when=pl.col("kind") == EventKind.GPU_LOST,
            severity=CRITICAL,
            evidence=figures("first", "pci_bus_id", "detail"),
            explain=lambda _: ("the driver has lost the GPU", xids.FATAL[79].action),
            priority=5,
            role="fatal",
        ),
    ]


def _memory_rules() -> list[Rule]:
    failed = pl.col("remap_failed") == 1
    return [
        _fault(
            name="ecc_uncorrected",
            when=pl.col("new_ecc_count") > 0,
            clear_s=None,
            recovered=pl.col("ecc_uncorrected_count") == 0,  # a reset or a reboot clears the counter
            evidence=figures("last", "ecc_uncorrected_count", "ecc_corrected_count"),
            explain=lambda evidence: (
                phrase(
                    "uncorrected memory errors since the driver was loaded: {ecc_uncorrected_count}", evidence
                ),
                xids.FATAL[48].action,
            ),
            priority=2,
        ),
        _fault(
            name="row_remap",
            when=failed | (pl.col("remap_pending") == 1),
            severity=critical_if(failed),
            clear_s=None,
            recovered=~failed.fill_null(False)
            & (pl.col("remap_pending").fill_null(pl.col("remap_failed")) == 0),
            evidence=figures("max", "remap_failed", "remap_pending", "remapped_uncorrectable_count"),
            explain=_explain_remap,
            priority=4,
        ),
    ]


def _explain_remap(evidence: Evidence) -> tuple[str, str]:
    if evidence.get("remap_failed"):
        return xids.FATAL[64].meaning, xids.FATAL[64].action
    return "a failing memory row stays in use until the next reset", "Reset the GPU as soon as it is free."


def _link_rule(limits: Faults) -> Rule:
    # An idle GPU slows its link to save power, so only a loaded one tells.
    # But not only a saturated one: a slow link makes it wait.
    loaded = pl.col("activity_pct") >= 50
    fell = pl.any_horizontal((pl.col(link) < pl.col(f"best_{link}")).fill_null(False) for link in _LINKS)
    behind_peers = pl.any_horizontal((pl.col(f"peer_{link}_gap") < 0).fill_null(False) for link in _LINKS)
    # A card that has always sat in a narrow slot is worth a note, and no more.
    short = pl.any_horizontal(
        (pl.col(link) < pl.col(f"{link}_max")).fill_null(False) for link in ("pcie_lanes", "pcie_generation")
    )
    degraded = fell | short | behind_peers
    expected = {
        link: pl.max_horizontal(
            f"best_{link}", pl.col(link) - pl.col(f"peer_{link}_gap"), pl.col(f"^{link}_max$")
        )
        for link in _LINKS
    }
    return _fault(
        name="link_degraded",
        when=loaded & degraded,
        severity=pl.when(fell | behind_peers).then(WARNING).otherwise(INFO),
        hold_s=limits.link_hold_s,
        ended_by=(EventKind.GPU_RESET, EventKind.REBOOT),  # either trains the link anew
        clear_s=None,
        recovered=pl.any_horizontal(pl.col(*_LINKS).is_not_null()) & ~degraded,
        evidence=figures("last", *_LINKS)
        | {f"expected_{link}": Figure(expected[link], "last") for link in _LINKS},
        explain=_explain_link,
        role="brake",
    )


def _explain_link(evidence: Evidence) -> tuple[str, str]:
    shortfalls = [
        f"{label} {evidence[link]} instead of {evidence[f'expected_{link}']:.0f}"
        for link, label in _LINKS.items()
        if link in evidence and evidence[link] < evidence[f"expected_{link}"]
    ]
    return (
        f"a link is degraded under load, with {' and '.join(shortfalls)}",
        "Unless the slot is meant to be that slow, reboot the node; if that does not help, have the GPU, its "
        "riser and its bridges reseated.",
    )
