"""`gpulens query`."""

from typing import Annotated

import typer

from gpulens import options


def query(
    text: Annotated[str, typer.Argument(metavar="SQL", help="DuckDB's dialect. Times are UTC.")],
    store: options.Store = None,
    config: options.Config = None,
    as_json: options.Json = False,
) -> None:
    """Run SQL over a store's tables.

    They are gpu_samples, host_samples, cgroup_samples, events, features, gpu_hourly, findings, jobs, nodes
    and topology. "DESCRIBE features" lists a table's columns.
    """
    from gpulens import display, reading, sql
    from gpulens_core.store.sql import connect

    with sql.as_a_command(), connect(reading.open_store(store, config), text) as connection:
        result = sql.run(connection, text)
        if as_json:
            display.print_json_list([] if result is None else sql.json_rows(result))
        elif result is not None:
            numeric = [column for column, kind in enumerate(result.types) if sql.is_number(kind)]
            display.print_table(result.columns, sql.text_rows(result), numeric)
