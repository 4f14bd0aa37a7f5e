"""`gpulens workload`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpulens import options, times
from gpulens_core.errors import UserError
from gpulens_core.text import as_text

if TYPE_CHECKING:
    from gpulens_planner.workload.model import Workload

_LEAST_LOAD, _MOST_LOAD = 0.01, 100
_LONGEST_DAYS = 3660

workload = typer.Typer(
    help="Describe what a cluster ran, or make a synthetic workload like it.",
    no_args_is_help=True,
    rich_markup_mode=None,
)
Sources = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[SOURCE]...",
        help="sacct output, SWF or CSV, a folder or tar archive of traces, or a store. [default: the store]",
    ),
]
Cluster = Annotated[str | None, typer.Option(metavar="NAME", help="Only this cluster.")]
Timezone = Annotated[
    str | None,
    typer.Option(metavar="ZONE", help="The site's, as in Asia/Tokyo. [default: the trace's, else UTC]"),
]


@workload.command()
def describe(
    sources: Sources = None,
    cluster: Cluster = None,
    timezone: Timezone = None,
    store: options.Store = None,
    config: options.Config = None,
    as_json: options.Json = False,
) -> None:
    """Arrivals, sizes, run times, time limits, classes of job, and the capacity that they call for."""
    from gpulens.workload_display import print_description
    from gpulens_planner.workload import description

    found = description.describe(read_sources(sources, cluster, timezone, store, config))
    (options.print_json if as_json else print_description)(found)


@workload.command()
def synthesize(
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The CSV to write.")],
    sources: Sources = None,
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="The same seed gives the same jobs.")] = 0,
    length: Annotated[
        str | None, typer.Option(metavar="TIME", help="Such as 90d or 12h. [default: the source's]")
    ] = None,
    load: Annotated[
        float, typer.Option(metavar="FACTOR", help="Against the source's: 1.5 is half as many jobs again.")
    ] = 1,
    cluster: Cluster = None,
    timezone: Timezone = None,
    store: options.Store = None,
    config: options.Config = None,
    as_json: options.Json = False,
) -> None:
    """Write new jobs with the source's rhythm and sizes and none of its names, and say how alike they are."""
    from gpulens.workload_display import print_fidelity
    from gpulens_planner.workload import synthesis
    from gpulens_planner.workload.fidelity import fidelity
    from gpulens_planner.workload.writing import as_csv

    length_s = None if length is None else times.length("--length", length).total_seconds()
    if length_s is not None and not 0 < length_s <= _LONGEST_DAYS * 86_400:
        raise UserError(f"--length must be above 0 and at most {_LONGEST_DAYS}d.")
    if not _LEAST_LOAD <= load <= _MOST_LOAD:
        raise UserError(f"--load must be from {_LEAST_LOAD} to {_MOST_LOAD}.")
    if output.exists() and any(_holds(Path(source), output) for source in sources or ()):
        raise UserError(f"{output} is a source, and would be lost. Give --output another file.")
    source = read_sources(sources, cluster, timezone, store, config)
    made = synthesis.synthesize(source, seed, length_s, load)
    try:
        output.write_text(as_csv(made), encoding="utf-8")
    except OSError as error:
        raise UserError(f"Cannot write {output}: {error.strerror}. Give --output another file.") from error
    report = fidelity(source, made)
    if as_json:
        options.print_json(report)
    else:
        print_fidelity(report, output, load)


def _holds(source: Path, file: Path) -> bool:
    return source.exists() and (source.samefile(file) or source.samefile(file.parent))


def read_sources(
    sources: list[str] | None,
    cluster: str | None,
    timezone: str | None,
    store: str | None,
    config: Path | None,
) -> "Workload":
    from gpulens.reading import open_store
    from gpulens_planner.workload.reading import read_workload

    if sources and store:
        raise UserError("Name a source or give --store, not both.")
    zone = None if timezone is None else times.zone("--timezone", timezone)
    found = read_workload(*(sources or [str(open_store(store, config).root)]), zone=zone)
    return found if cluster is None else found.of_cluster(as_text(cluster))
