"""`gpulens jobs import`."""

import sys
from datetime import UTC
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gpulens import options, times
from gpulens_core.errors import UserError
from gpulens_core.text import as_text

if TYPE_CHECKING:
    from gpulens_producers.slurm.sacct_records import Accounts

_REJECTIONS_SHOWN = 3


def import_files(
    files: Annotated[
        list[str], typer.Argument(metavar="FILE...", help="What sacct -P or --json wrote; - for a pipe.")
    ],
    timezone: Annotated[
        str | None, typer.Option(metavar="ZONE", help="In which sacct ran, as in Asia/Tokyo. [default: UTC]")
    ] = None,
    cluster: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The same as its agents'. [default: the setting, else the file's]"),
    ] = None,
    store: options.Store = None,
    config: options.Config = None,
    as_json: options.Json = False,
) -> None:
    """Add the jobs in Slurm's accounting to the store. Importing twice changes nothing."""
    from gpulens.job_import import import_records
    from gpulens_core.settings import Settings, load_settings
    from gpulens_core.store.layout import Store
    from gpulens_producers.slurm.sacct import read_sacct

    settings = load_settings(config, {"store": store, "cluster": cluster})
    zone = UTC if timezone is None else times.zone("--timezone", timezone)
    read = {as_text(name): read_sacct(_path(name), as_text(name), zone) for name in dict.fromkeys(files)}
    records = [record for accounts in read.values() for record in accounts.records]
    configured = None if settings.cluster == Settings().cluster else settings.cluster
    guessed = timezone is None and any(accounts.has_local_times for accounts in read.values())
    opened = Store.create(settings.store)
    rows, new, updated = import_records(opened, records, cluster, configured, zone_known=not guessed)
    gpus = [row["gpus"] for row in rows if row.get("gpus") and "start" in row]
    notices = [f"{name}: {notice}" for name, accounts in read.items() for notice in _notices(accounts)]
    if guessed:
        notices.append("Times were taken as UTC. If sacct ran in another zone, import again with --timezone.")
    # A run that was watched shows what the agents call the cluster.
    unseen = {row["cluster"] for row in rows} - {row["cluster"] for row in rows if not row.get("imported")}
    if not (cluster or configured) and (unseen := unseen - {settings.cluster}):
        notices.append(
            f"Give the agents and the poller the same `cluster` ({', '.join(sorted(unseen))}), or their "
            "runs will be kept apart from these."
        )
    result = {
        **{"jobs": len(rows), "new": new, "updated": updated, "gpu_jobs": len(gpus), "gpus": sum(gpus)},
        "steps": sum(accounts.steps for accounts in read.values()),
        "rejected": sum(len(accounts.rejected) for accounts in read.values()),
        "clusters": sorted({row["cluster"] for row in rows}),
        "notices": notices,
    }
    if as_json:
        options.print_json(result)
    else:
        _print(result)


def _path(name: str) -> Path:
    if name == "-" and (sys.stdin is None or sys.stdin.isatty()):
        raise UserError("Nothing is piped to standard input. Name a file, or pipe sacct's output in.")
    return Path("/dev/stdin" if name == "-" else name)


def _notices(accounts: "Accounts") -> list[str]:
    from gpulens_core.findings import counted

    notices = [*accounts.notices, *(f"Left out {each}." for each in accounts.rejected[:_REJECTIONS_SHOWN])]
    if (more := len(accounts.rejected) - _REJECTIONS_SHOWN) > 0:
        notices.append(f"Left out {more:,} more.")
    if accounts.stray_steps:
        notices.append(f"Left out {counted(accounts.stray_steps, 'step')} whose job has no line of its own.")
    if not all(record.has_raw_id for record in accounts.records):
        notices.append("Add the field JobIDRaw, by which the tasks of an array are joined to their samples.")
    started = [record.job for record in accounts.records if record.job.start]
    if started and not any(job.gpus for job in started):
        notices.append(
            "No job has GPUs. That takes the field AllocTRES, and gres/gpu in AccountingStorageTRES."
        )
    return notices


def _print(result: dict[str, Any]) -> None:
    from gpulens.display import print_wrapped
    from gpulens_core.findings import counted, some_of

    jobs, new, updated = result["jobs"], result["new"], result["updated"]
    where = f" of cluster {some_of(result['clusters'], 'clusters')}" if jobs else ""
    print_wrapped(
        f"Read {counted(jobs, 'job')}{where}: {new:,} new, {updated:,} updated, {jobs - new - updated:,} "
        f"unchanged. Given GPUs: {counted(result['gpu_jobs'], 'job')}, {result['gpus']:,} in all."
    )
    for notice in result["notices"]:
        print_wrapped(notice)
