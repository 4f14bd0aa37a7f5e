"""The checks of `gpulens doctor`. They create nothing, and need only the agent's dependencies."""

import logging
import os
from contextlib import closing
from pathlib import Path

import msgspec

from gpulens_core.errors import UserError
from gpulens_core.settings import Settings
from gpulens_core.store.layout import NoStore, Store
from gpulens_core.store.s3 import NoCredentials
from gpulens_core.text import printable
from gpulens_core.transport.base import TransportUnavailable
from gpulens_core.transport.kafka import KafkaTransport
from gpulens_producers.agent import scheduler
from gpulens_producers.agent.checkup import check_collectors, check_scheduler, check_spool, could_write
from gpulens_producers.agent.node import system_of
from gpulens_producers.agent.scheduler import Status
from gpulens_producers.agent.schedulers import find_scheduler, reported_name
from gpulens_producers.collectors.base import Unavailable
from gpulens_producers.collectors.system import entries


class Check(msgspec.Struct):
    name: str
    state: str
    detail: str | None
    fix: str | None


class Report(msgspec.Struct):
    node: str
    collectors: list[Check]
    spool: Check
    broker: Check
    store: Check


def checkup(settings: Settings) -> Report:
    scheduler.log.setLevel(logging.ERROR)  # the report says the same
    node = reported_name(settings)
    statuses = check_collectors(settings) | {"scheduler": _check_scheduler(settings, node)}
    return Report(
        node=node,
        collectors=[_check(name, status) for name, status in statuses.items()],
        spool=_check("spool", check_spool(settings)),
        broker=_check("broker", _check_broker(settings)),
        store=_check("store", _check_store(settings.store)),
    )


def _check(name: str, status: Status) -> Check:
    detail = status.reason and "\n".join(map(printable, status.reason.splitlines()))
    return Check(name, status.state, detail, status.fix and printable(status.fix))


def checkup_text(report: Report) -> str:
    width = max(len(check.name) for check in (*report.collectors, report.broker)) + 1
    collectors = [line for check in report.collectors for line in _lines(check, width)]
    others = [line for check in (report.spool, report.broker, report.store) for line in _lines(check, width)]
    return "\n".join([f"Collectors on {report.node}", *collectors, "", "Delivery", *others])


def _lines(check: Check, width: int) -> list[str]:
    first, *rest = [*(check.detail or "").splitlines(), *([f"Fix: {check.fix}"] if check.fix else [])] or [""]
    head = f"  {check.name:<{width}} {check.state:<13}"
    return [(head + first).rstrip(), *(" " * len(head) + line for line in rest)]


def _check_scheduler(settings: Settings, node: str) -> Status:
    status = check_scheduler(settings, node)
    if status.state != "ok" or (found := find_scheduler(settings, node)) is None or found.name == "slurm":
        return status
    from gpulens_producers.kubernetes.checkup import check_kubernetes  # it loads HTTP

    try:
        notes = check_kubernetes(settings.kubernetes, system_of(settings.agent), node)
    except Unavailable as error:
        return Status("failed", f"{found.name}: {error.reason}", error.fix)
    return Status("ok", "\n".join(filter(None, [status.reason, *notes])))


def _check_broker(settings: Settings) -> Status:
    if not settings.kafka.bootstrap:
        return Status("unavailable", "none is set", "Give --kafka HOST:PORT. `gpulens up` needs no broker.")
    try:
        with closing(KafkaTransport(settings.kafka)) as transport:
            return Status("ok", transport.check())
    except (TransportUnavailable, UserError) as error:
        return Status("failed", str(error), "Check the address and the [kafka] settings: see docs/kafka.md.")


def _check_bucket(location: str) -> Status:
    try:
        Store.open(location)
    except (NoStore, NoCredentials, ImportError) as error:
        why = "this installation has no S3 client" if isinstance(error, ImportError) else str(error)
        return Status("unavailable", why, "A node that only runs the agent needs no store.")
    except UserError as error:
        return Status("failed", str(error), "See docs/store.md#on-s3.")
    return Status("ok", location)


def _check_store(location: str) -> Status:
    if location.startswith("s3://"):
        return _check_bucket(location)
    root = Path(os.path.expanduser(location)).absolute()  # noqa: PTH111 (pathlib's raises for an unknown user)
    # The pipeline makes a store where the folder is absent or as good as empty.
    exists = "://" in location or any(name != "lost+found" and name[0] != "." for name in entries(str(root)))
    try:
        if exists:
            Store.open(location)
    except UserError as error:
        return Status("failed", str(error), "Give --store a store, or a new or empty folder.")
    if not could_write(root):
        fix = "Give the pipeline's user the right to write there, or name another folder with --store."
        return Status("failed", f"cannot write to {root}", fix)
    if not exists:
        fix = "`gpulens up` or `gpulens pipeline` makes it. A node that only runs the agent needs none."
        return Status("unavailable", f"there is none in {root} yet", fix)
    return Status("ok", str(root))
