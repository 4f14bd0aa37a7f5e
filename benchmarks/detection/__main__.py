"""Score gpulens and static alert rules by the incidents that they find. See docs/detection.md."""

import argparse
import os
from functools import partial
from pathlib import Path

import msgspec

from .markdown import markdown
from .playing import Played
from .pool import run_all
from .report import PARTS, Plan, report, simulated, tasks
from .rules import TUNED_FILE, Tuning
from .scenarios import KINDS, SEEDS
from .targets import targets
from .tuning import Tried, best_rules, try_candidates

INTERVALS_S = (1, 10, 30)


def main() -> None:
    parser = _parser()
    options = parser.parse_args()
    folder = Path(os.environ.get("TEST_CORPUS", ""), "telemetry")
    has_corpus = (folder / "cases.tsv").is_file()
    if not has_corpus and "real" in (options.only or ()):
        parser.error("Set TEST_CORPUS to the folder of public recordings: see docs/development.md")
    parts = options.only or PARTS
    if options.tune and "faults" not in parts:
        parser.error("Tuning needs the part with faults.")
    plan = Plan(
        seed=SEEDS["tuning"] if options.tune else options.seeds,
        size=options.size,
        parts=parts,
        intervals_s=sorted(set(options.interval)),
        kinds=options.kind,
        with_rules=not options.no_rules,
        recordings=folder.resolve() if has_corpus and "real" in parts else None,
    )
    if options.tune:
        _tune(plan, options.out, options.processes)
        return
    result = report(plan, run_all(tasks(plan), Played, options.out / "kept", options.processes))
    result["targets"] = [target._asdict() for target in targets(result)]
    (options.out / "results.json").write_bytes(msgspec.json.format(msgspec.json.encode(result)))
    (options.out / "results.md").write_text(tables := markdown(result), "utf-8")
    print(tables)
    if options.mistakes:
        print(*result["mistakes"], sep="\n", end="\n\n")
    if not has_corpus and "real" in parts:
        print("Real recordings were left out: TEST_CORPUS does not name their folder.")
    print(f"Wrote results.json and results.md in {options.out}.")


def _tune(plan: Plan, out: Path, processes: int) -> None:
    searches = {key: partial(try_candidates, trial) for key, trial in simulated(plan) if key.part != "live"}
    tried = run_all(searches, Tried, out / "kept", processes)
    best = {
        period_s: best_rules(
            [each for key, each in tried.items() if key.part == "slow" or key.interval_s == period_s]
        )
        for period_s in plan.intervals_s
    }
    parts = sorted({key.part for key in tried})
    tuning = msgspec.json.encode(Tuning(plan.size, parts, best))
    TUNED_FILE.write_bytes(msgspec.json.format(tuning, indent=1) + b"\n")
    print(f"Wrote {TUNED_FILE}.")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks.detection", description=__doc__)
    add = parser.add_argument
    add(
        "--seeds", type=seeds, default="tuning", help="tuning (the default), reporting, or a number from 5 up"
    )
    add("--only", nargs="+", choices=PARTS, help="the parts to run")
    add(
        "--interval",
        nargs="+",
        type=int,
        choices=INTERVALS_S,
        default=INTERVALS_S,
        help="seconds between samples",
    )
    add("--size", type=size, default=1.0, help="the share of the simulated parts to run, such as 0.1")
    add("--kind", nargs="+", choices=KINDS, default=KINDS, metavar="KIND", help="simulate only these faults")
    add("--no-rules", action="store_true", help="score gpulens alone")
    add("--mistakes", action="store_true", help="list each of gpulens's misses and false findings")
    add(
        "--tune",
        action="store_true",
        help=f"search the tuning seeds for the best rules, into {TUNED_FILE.name}",
    )
    add(
        "--out",
        type=Path,
        default=Path(".cache/detection"),
        help="for results, and for what a rerun can reuse",
    )
    add("--processes", type=processes, default=2, help="each needs up to 2 GiB")
    return parser


def seeds(text: str) -> int:
    return SEEDS.get(text) or processes(text)


def size(text: str) -> float:
    if not 0 < float(text) <= 10:
        raise ValueError
    return float(text)


def processes(text: str) -> int:
    if int(text) < 1:
        raise ValueError
    return int(text)


if __name__ == "__main__":
    main()
