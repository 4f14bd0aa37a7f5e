"""What a worker tells Prometheus: see docs/monitoring.md."""

from collections.abc import Sequence

from gpulens_core.monitoring import Counter, Gauge
from gpulens_core.records import EventKind
from gpulens_core.tables import SCHEMAS
from gpulens_core.transport.base import Record
from gpulens_pipeline.stage import Frames

LAG = Gauge(
    "gpulens_pipeline_lag_seconds",
    "How far reading is behind the broker's log.",
    "topic",
    "partition",
    merge=max,
)
PARTITIONS = Gauge("gpulens_pipeline_partitions", "Partitions that this worker holds.", "topic")
WAITING = Gauge("gpulens_pipeline_waiting", "1 while the broker or the store fails.", "topic", merge=max)
READ = Counter("gpulens_pipeline_read_messages_total", "Messages read, with ticks and replays.", "topic")
LOST = Counter("gpulens_pipeline_lost_messages_total", "Messages that retention removed unread.", "topic")
COMMITS = Counter("gpulens_pipeline_commits_total", "Commits to the store.", "topic")
COMMITS_LOST = Counter("gpulens_pipeline_lost_commits_total", "Commits lost to another worker.", "topic")
ROWS = Counter("gpulens_pipeline_rows_total", "Rows committed.", "table")
REJECTED = Counter("gpulens_pipeline_rejected_messages_total", "Messages that could not be understood.")
DROPPED = Counter("gpulens_pipeline_dropped_samples_total", "Samples that agents say they dropped.")
LATE = Counter("gpulens_pipeline_late_samples_total", "Samples that came after their window had closed.")
INVALID = Counter("gpulens_pipeline_invalid_samples_total", "Samples that held an impossible value.")


def start_counting(topic: str) -> None:
    for counter in (READ, LOST, COMMITS, COMMITS_LOST):
        counter.add(0, topic)
    for counter in (REJECTED, DROPPED, LATE, INVALID):
        counter.add(0)
    for table in SCHEMAS:
        ROWS.add(0, table)


def count_read(topic: str, records: Sequence[Record], first_unread: int) -> None:
    """A new store, which begins at offset 0, has lost nothing by starting at the oldest record."""
    READ.add(len(records), topic)
    if first_unread and (new := [record.offset for record in records if record.offset >= first_unread]):
        LOST.add(new[-1] + 1 - first_unread - len(new), topic)


def count_commit(topic: str, tables: Frames) -> None:
    """From what was committed, so that a replay counts nothing twice."""
    COMMITS.add(1, topic)
    for table, rows in tables.items():
        ROWS.add(rows.height, table)
        if "late" in rows.columns:
            LATE.add(int(rows["late"].sum()))
        if "invalid" in rows.columns:
            INVALID.add(rows["invalid"].count())
        if table == "events" and "code" in rows.columns:
            REJECTED.add(int((rows["kind"] == EventKind.MESSAGE_REJECTED.value).sum()))
            DROPPED.add(int(rows["code"].filter(rows["kind"] == EventKind.SAMPLES_DROPPED.value).sum()))
