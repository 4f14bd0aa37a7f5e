"""What arrives beside the samples: schedulers' words, nodes' capacity and topology. It needs no window."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import polars as pl
from msgspec.structs import asdict

from gpulens_core.job_rows import whole
from gpulens_core.scheduling import SchedulerJob
from gpulens_core.tables import SCHEMAS
from gpulens_core.wire import Message, Roster
from gpulens_pipeline.hearsay import Hearsay, Word, later
from gpulens_pipeline.stage import Frames


class Register:
    """It keeps one word a run, so that the summary of a long backlog of rosters stays small."""

    def __init__(self) -> None:
        self.hearsay: defaultdict[str, Hearsay] = defaultdict(Hearsay)
        self._rows: defaultdict[str, list[dict[str, Any]]] = defaultdict(list)

    def __bool__(self) -> bool:
        return bool(self.hearsay or self._rows)

    def take_roster(self, roster: Roster) -> None:
        hearsay = self.hearsay[roster.cluster]
        _note(hearsay.listed, roster.jobs, roster)
        for run_id, last_us in roster.gone.items():
            hearsay.gone[run_id] = max(last_us, hearsay.gone.get(run_id, 0))
        if roster.complete:
            hearsay.complete[roster.complete] = max(roster.ts, hearsay.complete.get(roster.complete, 0))
        for node in roster.nodes:
            amounts = {
                name: whole(getattr(node, name)) for name in ("memory_bytes", "memory_allocated_bytes")
            }
            self._rows["nodes"].append(asdict(node) | amounts | _origin(roster))

    def take_message(self, message: Message) -> None:
        if message.jobs:
            _note(self.hearsay[message.cluster].local, message.jobs, message)
        for place in message.topology:
            self._rows["topology"].append(asdict(place) | _origin(message) | {"node": message.node})

    def tables(self) -> Frames:
        return {table: pl.DataFrame(rows, schema=SCHEMAS[table]) for table, rows in self._rows.items()}


def _note(words: dict[str, Word], jobs: Iterable[SchedulerJob], source: Message | Roster) -> None:
    for job in jobs:
        words[job.run_id] = later(words.get(job.run_id), Word(job, source.ts, source.simulated))


def _origin(source: Message | Roster) -> dict[str, Any]:
    return {"ts": source.ts, "cluster": source.cluster, "simulated": source.simulated}
