"""Which runs an incident is laid to."""

from collections.abc import Mapping
from typing import Any

from gpulens_pipeline.incidents import Incident, losses_by_run
from gpulens_pipeline.ledger.job import Charge


def charges_of(incident: Incident, finding: Mapping[str, Any]) -> dict[str, Charge]:
    """By run id. The finding's cost is split as the runs' own losses are, so it is counted once."""
    # A suspect has lost nothing, and the finding is not its own.
    harmed = [span for span in incident.layers() if span.lead.role != "aside" or span.lost_s]
    losses = losses_by_run(harmed)
    scale = (finding["lost_gpu_seconds"] or 0) / (sum(losses.values()) or 1)
    return {
        run_id: Charge(finding["kind"], round(lost_s * scale, 3))
        for run_id, lost_s in losses.items()
        if run_id
    }
