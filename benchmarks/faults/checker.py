"""Compares the senders' journals with what DuckDB finds under a plain glob.

It imports nothing of gpulens: it reads messages as docs/wire-format.md describes them.
"""

import math
import struct
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import duckdb
import msgspec

from .journal import BadMessage, entries

# For each table: the label that tells a node's rows apart, and one metric with its id.
_COMPARED = {
    "gpu_samples": ("gpu_uuid", "temperature_c", 11),
    "host_samples": ("NULL", "NULL", None),
    "cgroup_samples": ("run_id", "NULL", None),
}
_KEYS = {
    "gpu_samples": "cluster, node, gpu_uuid, ts",
    "host_samples": "cluster, node, ts",
    "cgroup_samples": "cluster, node, run_id, ts",
    "features": "cluster, node, gpu_uuid, ts",
    "findings": "id, revision",
    "jobs": "id, revision",
}
Row = tuple[str, str, str, str | None, int, float | None]  # table, cluster, node, label, time, value


class Glob:
    def __init__(self, connection: duckdb.DuckDBPyConnection, root: str) -> None:
        self._connection, self._root = connection, root

    def query(self, table: str, sql: str) -> list[Any]:
        """`sql` follows the FROM clause."""
        files = f"{self._root}/{table}/**/*.parquet"
        if not self._connection.execute("FROM glob(?) LIMIT 1", [files]).fetchall():
            return []
        return self._connection.execute(
            f"FROM read_parquet(?, union_by_name = true) {sql}", [files]
        ).fetchall()

    def samples(self) -> Counter[Row]:
        return Counter(
            row
            for table, (label, metric, _) in _COMPARED.items()
            for row in self.query(table, f"SELECT '{table}', cluster, node, {label}, epoch_us(ts), {metric}")
        )

    def rejections(self) -> list[str]:
        return [detail for (detail,) in self.query("events", "SELECT detail WHERE kind = 'message_rejected'")]

    def findings(self, cluster: str) -> dict[str, dict[str, Any]]:
        """The latest revision of each, by id."""
        latest = "QUALIFY row_number() OVER (PARTITION BY id ORDER BY revision DESC) = 1"
        rows = self.query(
            "findings", f"AS finding SELECT to_json(finding) WHERE cluster = '{cluster}' {latest}"
        )
        findings = (msgspec.json.decode(text) for (text,) in rows)
        return {finding["id"]: finding | {"revision": None} for finding in findings}


class Sent:
    """Each message's rows, by its fate. A message that was sent twice counts once."""

    def __init__(self, journals: Path) -> None:
        self.bad: list[BadMessage] = []
        self._rows: dict[tuple[Any, ...], list[Row]] = {}
        self._fates: defaultdict[str, set[tuple[Any, ...]]] = defaultdict(set)
        for fate, data in entries(journals):
            if fate == "bad":
                self.bad.append(msgspec.msgpack.decode(data, type=BadMessage))
                continue
            message = msgspec.msgpack.decode(data[3:])
            name = tuple(message[key] for key in ("cluster", "node", "agent_run", "sequence"))
            self._fates[fate].add(name)
            if name not in self._rows:
                self._rows[name] = list(_rows_of(message))

    def rows(self, fate: str) -> Counter[Row]:
        return Counter(row for name in self._fates[fate] for row in self._rows[name])


def _rows_of(message: dict[str, Any]) -> Iterator[Row]:
    for block in message.get("blocks", ()):
        label, _, field = _COMPARED[block["table"]]
        count = len(block["ts"]) // 8
        values: Iterable[float | None] = [None] * count
        if field in block["fields"]:
            column = struct.unpack_from(
                f"<{count}d", block["values"], 8 * count * block["fields"].index(field)
            )
            values = [None if math.isnan(value) else value for value in column]
        index, times = (
            struct.unpack(f"<{count}H", block["subject_index"]),
            struct.unpack(f"<{count}q", block["ts"]),
        )
        for subject, ts, value in zip(index, times, values, strict=True):
            yield (
                block["table"],
                message["cluster"],
                message["node"],
                block["subjects"][subject].get(label),
                ts,
                value,
            )


def _some(what: str, items: Iterable[object]) -> list[str]:
    listed = list(items)
    return [f"{len(listed)} {what}, such as {listed[0]}"] if listed else []


def check_samples(sent: Sent, stored: Counter[Row], dropping_node: str) -> list[str]:
    """What was tried but never acknowledged may be there or not."""
    spooled = Counter({row: count for row, count in sent.rows("safe").items() if row[2] != dropping_node})
    acknowledged = sent.rows("acknowledged")
    return [
        *_some("acknowledged samples are lost", (acknowledged - stored).elements()),
        *_some("spooled samples are lost", (spooled - acknowledged - stored).elements()),
        *_some("stored samples are repeated or were never sent", (stored - sent.rows("tried")).elements()),
    ]


def counted_drops(glob: Glob) -> Counter[str]:
    counts = glob.query("events", "SELECT node, sum(code) WHERE kind = 'samples_dropped' GROUP BY node")
    return Counter(dict(counts))


def check_drops(sent: Sent, stored: Counter[Row], counted: Counter[str], dropping_node: str) -> list[str]:
    missing = Counter(row[2] for row in (sent.rows("made") - stored).elements() if row[2] == dropping_node)
    return [] if counted == missing else [f"The drops counted are {dict(counted)}, not {dict(missing)}"]


def check_rejections(sent: Sent, glob: Glob) -> list[str]:
    left, unexplained = glob.rejections(), []
    for bad in sent.bad:
        place = f"partition {bad.partition}, offset {bad.offset}: "
        if found := [detail for detail in left if detail.startswith(place) and bad.reason in detail]:
            left.remove(found[0])
        else:
            unexplained.append(bad)
    return [
        *_some("bad messages were not set aside with their reason", unexplained),
        *_some("rejections are repeated or wrong", left),
    ]


def check_repeats(glob: Glob) -> list[str]:
    """This must hold at any moment. A clock that is set back may truly repeat a time."""
    problems = []
    for table, key in _KEYS.items():
        sound = "WHERE node != 'astray'" if "node" in key else ""
        repeats = glob.query(
            table, f"SELECT concat_ws(' ', {key}) {sound} GROUP BY {key} HAVING count(*) > 1"
        )
        problems += _some(f"keys of {table} are repeated", repeats)
    return problems


def check_windows(glob: Glob, undisturbed: Glob, cluster: str) -> list[str]:
    sql = f"SELECT node, gpu, epoch_us(ts), round(sampled_s, 3) WHERE cluster = '{cluster}'"
    differing = set(glob.query("features", sql)) ^ set(undisturbed.query("features", sql))
    return _some("windows of features differ from the undisturbed run's", differing)


def check_findings(glob: Glob, undisturbed: Glob, cluster: str) -> list[str]:
    found, wanted = glob.findings(cluster), undisturbed.findings(cluster)
    problems = [
        *(f"A finding is missing: {wanted[name]['summary']}" for name in wanted.keys() - found),
        *(f"A finding is extra: {found[name]['summary']}" for name in found.keys() - wanted),
    ]
    for name in wanted.keys() & found:
        problems += [
            f"The {wanted[name]['kind']} finding's {column} is {found[name][column]}, not {value}"
            for column, value in wanted[name].items()
            if not _agree(found[name][column], value)
        ]
    return problems


def _agree(one: object, other: object) -> bool:
    """Sums that were added up in another order differ in their last digits."""
    if isinstance(one, float) and isinstance(other, float):
        return math.isclose(one, other, rel_tol=1e-6)
    return one == other
