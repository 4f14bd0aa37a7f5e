"""What is learned about a GPU: what follows from its work, or should not move. Never the work itself."""

import polars as pl

from gpulens_core.tables import conform
from gpulens_pipeline.batch import NODE
from gpulens_pipeline.features.history import History, unfold
from gpulens_pipeline.learning.fitting import Question
from gpulens_pipeline.learning.own_past import add_power_rise, add_replay_rate

GROUP = ["gpu_model", "simulated", "working"]  # each has a model of its own

_WORKING_PCT, _LOADED_PCT = 15, 50
_CONTEXT_BYTES = 100 * 2**20
_FEWEST_PEERS = 3
_WORK = ("activity_pct", "sm_active_pct", "tensor_active_pct", "dram_active_pct", "memory_busy_pct")
_MEASURED = (
    *("utilization_pct", "engine_active_pct", *_WORK[1:], "memory_used_bytes", "pcie_replay_count"),
    *("power_w", "power_limit_w", "temperature_c", "memory_temperature_c", "fan_pct"),
    *("sm_clock_mhz", "memory_clock_mhz"),
)
# Of `features`. Rows also need `gpu_key`, and `window` in milliseconds.
NEEDED = pl.Schema(
    dict.fromkeys((*NODE, "gpu_model", "run_id"), pl.String())
    | {"simulated": pl.Boolean()}
    | dict.fromkeys(("sampled_s", *_MEASURED), pl.Float64())
)

_GAPS = tuple(f"peer_{name}" for name in (*_WORK, "sm_clock_pct"))
_CHANGES = tuple(f"own_{name}" for name in _WORK)
QUESTIONS = (
    Question("power_w", (*_WORK, "sm_clock_mhz", "has_context"), lenient=True),
    Question("power_rise_pct", _CHANGES, lenient=True),
    Question("power_above_peers_pct", _GAPS, lenient=True),
    Question("power_limit_above_peers_pct"),
    Question("temperature_c", ("power_w",), lenient=True),
    Question("memory_temperature_c", ("temperature_c", "power_w", *_WORK[3:]), lenient=True),
    Question("fan_pct", ("temperature_c", "power_w"), lenient=True),
    Question("memory_clock_mhz"),
    Question("pcie_replays_per_s"),
)

# A history of few jobs shows less variety than healthy work has, so no spread is taken to be below these.
# A finding takes about five of them.
_FLOORS = {
    **dict.fromkeys((*_WORK, *_GAPS, *_CHANGES), 3.0),
    "has_context": 0.1,
    "power_above_peers_pct": 4.0,  # chips differ by a few percent
    "power_rise_pct": 4.0,  # and leak as much more when warm
    "power_limit_above_peers_pct": 1.0,
    "temperature_c": 5.0,  # as do inlets, and places on a board
    "memory_temperature_c": 2.5,
    "fan_pct": 6.0,
    "pcie_replays_per_s": 2 / 60,  # DCGM's health check allows 8 a minute
}
_FLOOR_SHARES = {
    "power_w": 0.1,  # the same counters can hide other arithmetic on other data
    "sm_clock_mhz": 0.025,
    "memory_clock_mhz": 0.025,  # consumer cards compute a few percent below their top memory clock
}
_PREPARED = ["row", *GROUP, "sampled_s", *_FLOORS, *_FLOOR_SHARES]


def floors_of(rows: pl.DataFrame) -> dict[str, float]:
    """For one model of GPU. Some are shares of what it usually shows at work."""
    at_work = rows.filter("working") if rows["working"].any() else rows
    usual = at_work.select(pl.col(*_FLOOR_SHARES).median().fill_null(1).clip(1)).row(0, named=True)
    return _FLOORS | {name: share * usual[name] for name, share in _FLOOR_SHARES.items()}


def prepare(windows: pl.DataFrame, saved: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The columns for QUESTIONS, with each window's `row`; and the state to pass as `saved` next time."""
    activity = pl.coalesce("utilization_pct", "engine_active_pct", "sm_active_pct")
    rows = conform(windows, pl.Schema({**NEEDED, "gpu_key": pl.String(), "window": pl.Int64()})).with_columns(
        pl.col("simulated").fill_null(False),
        activity_pct=activity,
        working=activity >= _WORKING_PCT,
        has_context=(pl.col("memory_used_bytes") > _CONTEXT_BYTES).cast(pl.Float64),
        # A lightly loaded card may save power, and a temperature says nothing without the heat behind it.
        memory_clock_mhz=pl.when(activity >= _LOADED_PCT).then("memory_clock_mhz"),
        temperature_c=pl.when(pl.col("power_w").is_not_null()).then("temperature_c"),
    )
    follows_heat = pl.when(pl.col("temperature_c").is_not_null()).then(
        pl.col("memory_temperature_c", "fan_pct")
    )
    rows, state = unfold(_add_own_past, rows.with_columns(follows_heat).with_row_index("row"), saved)
    return _with_peer_gaps(rows).select(_PREPARED), state


def _add_own_past(history: History) -> None:
    add_replay_rate(history)
    add_power_rise(history, _WORK)


def _with_peer_gaps(rows: pl.DataFrame) -> pl.DataFrame:
    """GPUs of one run that work alike should draw alike, whatever the work is."""
    peers = [*NODE, "window", "run_id", "gpu_model"]
    compared = (*_WORK, "sm_clock_mhz", "power_w", "power_limit_w")
    medians = (
        rows.group_by(peers)
        .agg(pl.col(*compared).median().name.prefix("median_"), peers=pl.len())
        .filter(pl.col("peers") >= _FEWEST_PEERS)
    )

    def above_pct(name: str) -> pl.Expr:
        return pl.when(pl.col(f"median_{name}") > 0).then((pl.col(name) / pl.col(f"median_{name}") - 1) * 100)

    return rows.join(medians, on=peers, how="left", maintain_order="left").with_columns(
        **{f"peer_{name}": pl.col(name) - pl.col(f"median_{name}") for name in _WORK},
        peer_sm_clock_pct=above_pct("sm_clock_mhz"),
        power_above_peers_pct=pl.when("working").then(above_pct("power_w")),
        power_limit_above_peers_pct=above_pct("power_limit_w"),
    )
