"""The learned detector against plain PCA and Isolation Forest, on servers whose operators labelled faults.

    python benchmarks/servers.py FOLDER [--json]

FOLDER holds a Parquet file per server: a row per minute in time order, a numeric column per metric, and a
boolean column `anomalous`. No method sees a label, or a row later than the one that it scores. The figure is
average precision over all rows after the first three days, with no point adjustment.

Every method is shown with and without each of the two things that the pipeline adds to a model: refitting on
the past, and letting evidence add up over time. Servers smd-1-7, smd-2-1 and smd-2-7 of the Server Machine
Dataset were used in development, so figures on them flatter gpulens.
"""

import argparse
import json
import sys
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.decomposition import PCA
from sklearn.ensemble import IsolationForest
from sklearn.impute import SimpleImputer
from sklearn.metrics import average_precision_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from gpulens_core.errors import UserError
from gpulens_core.text import printable
from gpulens_pipeline.learning.fitting import FEWEST_ROWS, fit_blind
from gpulens_pipeline.learning.model import Floats, score

LABEL = "anomalous"
DAY_ROWS = 1440
FIRST_ROWS = 3 * DAY_ROWS  # or a quarter of a shorter file
HALF_LIFE_ROWS = 2
OURS, HEADLINE = "gpulens", "refitted daily, smoothed"

Method = Callable[[pl.DataFrame, pl.DataFrame], Floats]  # the past, and the rows to score
Results = dict[str, dict[str, dict[str, float]]]  # by set-up, method and server


def gpulens(past: pl.DataFrame, rows: pl.DataFrame) -> Floats:
    return score(fit_blind(past), rows).total


def pca(*, standardized: bool) -> Method:
    """The distance from the components that hold 95% of the variance."""

    def method(past: pl.DataFrame, rows: pl.DataFrame) -> Floats:
        scaler = make_pipeline(_imputer(), StandardScaler(with_std=standardized)).fit(past.to_numpy())
        with np.errstate(invalid="ignore"):  # a past with no variance at all
            components = PCA(0.95, svd_solver="full").fit(scaler.transform(past.to_numpy()))
        scaled = scaler.transform(rows.to_numpy())
        return np.linalg.norm(scaled - components.inverse_transform(components.transform(scaled)), axis=1)

    return method


def isolation_forest(past: pl.DataFrame, rows: pl.DataFrame) -> Floats:
    forest = make_pipeline(_imputer(), IsolationForest(random_state=0)).fit(past.to_numpy())
    return -forest.score_samples(rows.to_numpy())


def _imputer() -> SimpleImputer:
    return SimpleImputer(strategy="median", keep_empty_features=True)


METHODS: dict[str, Method] = {
    OURS: gpulens,
    "PCA": pca(standardized=False),
    "PCA, standardized": pca(standardized=True),
    "Isolation Forest": isolation_forest,
}


def first_scored(rows: int) -> int:
    return min(FIRST_ROWS, rows // 4)


def scores_of(method: Method, metrics: pl.DataFrame) -> dict[str, Floats]:
    """For each set-up, a score for each row from `first_scored` on."""
    first = first_scored(metrics.height)
    days = pairwise([*range(first, metrics.height, DAY_ROWS), metrics.height])
    plain = {
        "refitted daily": np.concatenate(
            [method(metrics[:start], metrics[start:end]) for start, end in days]
        ),
        "fitted once": method(metrics[:first], metrics[first:]),
    }
    smoothed = {
        f"{name}, smoothed": pl.Series(scores).ewm_mean(half_life=HALF_LIFE_ROWS).to_numpy()
        for name, scores in plain.items()
    }
    return smoothed | plain


def read_server(path: Path) -> tuple[pl.DataFrame, pl.Series]:
    """The metrics, and the labels of the rows that are scored."""
    try:
        table = pl.read_parquet(path, glob=False)
    except (pl.exceptions.PolarsError, OSError) as error:
        raise UserError(f"Cannot read {path} as Parquet: {str(error).splitlines()[0]}") from error
    if LABEL not in table or not all(label in (False, True) for label in table[LABEL].to_list()):
        raise UserError(f"{path} needs a column `{LABEL}` that is true or false in every row.")
    metrics = table.drop(LABEL).select(pl.selectors.numeric().cast(pl.Float64))
    if not metrics.width:
        raise UserError(f"{path} has no numeric column of metrics.")
    if first_scored(table.height) < FEWEST_ROWS:
        raise UserError(f"{path} has {table.height} rows, and needs at least {4 * FEWEST_ROWS}.")
    labels = table[LABEL].cast(pl.Boolean)[first_scored(table.height) :]
    return metrics.select(pl.when(pl.all().is_finite()).then(pl.all())), labels


def run(folder: Path) -> Results:
    paths = sorted(folder.glob("*.parquet"))
    if not paths:
        raise UserError(f"{folder} is not a folder with .parquet files. Give one with a file per server.")
    servers = {path.stem: read_server(path) for path in paths}
    results: Results = {}
    for server, (metrics, labels) in servers.items():
        if not labels.any():
            print(printable(f"Left out {server}: no scored row is labelled a fault."), file=sys.stderr)
            continue
        for name, method in METHODS.items():
            for set_up, scores in scores_of(method, metrics).items():
                precision = float(average_precision_score(labels, scores))
                results.setdefault(set_up, {}).setdefault(name, {})[server] = precision
    if not results:
        raise UserError(f"No file in {folder} has a labelled fault to find.")
    return results


def report(results: Results) -> str:
    servers = list(results[HEADLINE][OURS])
    lines = [["Set-up", "Method", *map(printable, servers), "Mean"], ["---"] * (len(servers) + 3)]
    for set_up, methods in results.items():
        for name, by_server in methods.items():
            figures = [*by_server.values(), _mean(by_server)]
            lines.append([set_up, name, *(f"{figure:.3f}" for figure in figures)])
    table = [f"| {' | '.join(line)} |" for line in lines]
    return "\n".join([*table, "", *(_standing(set_up, methods) for set_up, methods in results.items())])


def _standing(set_up: str, methods: dict[str, dict[str, float]]) -> str:
    means = {name: _mean(by_server) for name, by_server in methods.items()}
    ours = means.pop(OURS)
    best = max(means, key=means.__getitem__)
    standing = "at least matches" if ours >= means[best] else "is behind"
    note = " (as the pipeline runs)" if set_up == HEADLINE else ""
    return f"{set_up}{note}: {OURS}, {ours:.3f}, {standing} the best baseline, {best}, {means[best]:.3f}."


def _mean(by_server: dict[str, float]) -> float:
    return sum(by_server.values()) / len(by_server)


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument(
        "--json", action="store_true", help="print average precision by set-up, method and server"
    )
    options = parser.parse_args(arguments)
    try:
        results = run(options.folder)
    except UserError as error:
        print(printable(str(error)), file=sys.stderr)
        return 2
    print(json.dumps(results) if options.json else report(results))
    return 0


if __name__ == "__main__":
    sys.exit(main())
