"""`gpulens plan pack`."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from gpulens import options

if TYPE_CHECKING:
    from gpulens_planner.pack.trial import Packing


def pack(
    nodes: Annotated[str, typer.Option(metavar="FILE", help="A CSV of nodes, or a store.")],
    pods: Annotated[str, typer.Option(metavar="FILE", help="A CSV of pods or jobs, or a store.")],
    policy: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="best-fit, fgd, topology or random. Repeat it, or use commas, to compare several. "
            "[default: all]",
        ),
    ] = None,
    demand: Annotated[
        float, typer.Option(metavar="FACTOR", help="Offer pods until they ask for this many times the GPUs.")
    ] = 1.3,
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="Chooses the pods and their order.")] = 0,
    as_json: options.Json = False,
) -> None:
    """Fill a cluster with pods, to see how many GPUs each placement policy leaves unusable."""
    from gpulens import display
    from gpulens_planner.pack.reading import read_inventory
    from gpulens_planner.pack.trial import compare

    inventory = read_inventory(nodes, pods)
    results = compare(inventory.machines, inventory.needs, options.names(policy), demand, seed)
    if as_json:
        first, *others = map(asdict, results)
        options.print_json(first | {"alternatives": others, "notes": inventory.notes})
        return
    _print_results(results, demand)
    if inventory.notes:
        typer.echo()
    for note in inventory.notes:
        display.print_wrapped(note)


def _print_results(results: list["Packing"], demand: float) -> None:
    from gpulens import display
    from gpulens_core.findings import counted
    from gpulens_planner.pack.trial import OBSTACLES

    first = results[0]
    display.print_wrapped(
        f"Offered {counted(first.pods, 'pod')}, for up to {demand:.0%} of {counted(first.gpus, 'GPU')} on "
        f"{counted(first.nodes, 'node')}."
    )
    typer.echo()
    lines = {
        "GPUs allocated": [f"{each.allocated_pct:.2f}%" for each in results],
        "GPUs free, but unusable to a typical pod": [f"{each.fragmentation_pct:.2f}%" for each in results],
        **{
            f"  {words}": [f"{each.fragmentation_by_obstacle_pct[name]:.2f}%" for each in results]
            for name, words in OBSTACLES.items()
            if any(each.fragmentation_by_obstacle_pct[name] for each in results)
        },
        "Pods placed": [f"{each.placed_pods:,}" for each in results],
        "  with several GPUs": [f"{each.multi_gpu_pods:,}" for each in results],
        "  split over more linked groups than needed": [f"{each.split_pods:,}" for each in results],
    }
    header = ["Policy", *(each.policy for each in results)]
    display.print_table(header, ([label, *cells] for label, cells in lines.items()), range(1, len(header)))
