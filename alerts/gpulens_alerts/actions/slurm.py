"""Drains through scontrol. A node's reason tells whose drain it is."""

import re

from gpulens_alerts.actions.scheduler import Nodes, NodeState, SchedulerError
from gpulens_core.settings.slurm import SlurmSettings
from gpulens_producers.collectors.base import Unavailable
from gpulens_producers.slurm.client import Row, SlurmClient
from gpulens_producers.slurm.notation import gpus_of_gres

_FIELDS = ("NodeList", "StateComplete", "Gres", "Reason")
_ONE_NAME = re.compile(r"(?!all\Z)\w[\w.-]*", re.IGNORECASE | re.ASCII)  # scontrol expands anything else
_UNAVAILABLE = {"down", "drain", "fail", "error", "not_responding", "invalid_reg", "reboot_issued"}
_BY_SLURM = ("Not responding", "Node unexpectedly rebooted")
_RIGHTS = "Run as root, as SlurmUser, or as a user with AdminLevel=Administrator."


class SlurmScheduler:
    def __init__(self, settings: SlurmSettings) -> None:
        self._client = SlurmClient(settings)

    def nodes(self) -> Nodes:
        try:
            rows = self._client.table("sinfo", _FIELDS, "--Node")
        except Unavailable as error:
            raise SchedulerError(error.reason, error.fix) from None
        return {row["NodeList"]: _state(row) for row in rows if _ONE_NAME.fullmatch(row["NodeList"])}

    def take_out(self, node: NodeState, mark: str) -> None:
        self._update(node, "State=DRAIN", f"Reason={mark}")

    def put_back(self, node: NodeState) -> None:
        self._update(node, "State=UNDRAIN")  # RESUME would also bring up a node that is down

    def unmark(self, node: NodeState) -> None:
        """Slurm clears the reason itself."""

    def _update(self, node: NodeState, *changes: str) -> None:
        try:
            self._client.run("scontrol", "update", f"NodeName={node.name}", *changes)
        except Unavailable as error:
            denied = "Invalid user id" in error.reason or "permission denied" in error.reason
            raise SchedulerError(error.reason, _RIGHTS if denied else error.fix) from None


def _state(row: Row) -> NodeState:
    states, reason = set(row["StateComplete"].strip().lower().split("+")), row["Reason"].strip()
    set_down = "down" in states and not reason.startswith(_BY_SLURM)
    return NodeState(
        name=row["NodeList"],
        has_gpus=gpus_of_gres(row["Gres"])[0] > 0,
        withheld=set_down or not states.isdisjoint({"drain", "fail"}),
        unavailable=not states.isdisjoint(_UNAVAILABLE),
        keeps_reason="down" in states,
        mark=None if reason == "none" else reason,
        mark_holds="drain" in states,
    )
