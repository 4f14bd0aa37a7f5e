"""Inject seeded faults into a real cluster on this machine, and check that nothing is lost or repeated.

    .venv/bin/python -m benchmarks.faults [--seed 0] [--faults 200] [--s3]

It needs Java, as `make kafka` does, and root for the full disk. It exits with 1 if a promise was broken.
See docs/faults.md.
"""

import argparse
import shutil
import signal
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))

from support.broker import Broker, BrokerFailed, MissingTool

from .bucket import bucket
from .places import Folder, small_disk
from .sweep import Outcome, Sweep

_BROKER = {
    "offsets.topic.replication.factor": 3,
    "leader.imbalance.check.interval.seconds": 3,  # a broker that is back leads again, and can be lost again
    "log.cleaner.enable": "false",
}


def start_brokers(folder: Path, stack: ExitStack) -> list[Broker]:
    first = Broker(folder / "broker-1", properties=_BROKER)
    brokers = [
        first,
        *(Broker(folder / f"broker-{each}", joins=first, properties=_BROKER) for each in (2, 3)),
    ]
    for broker in brokers:
        stack.callback(broker.stop, kill=True)
    first.start()
    with ThreadPoolExecutor() as pool:
        list(pool.map(Broker.start, brokers[1:]))
    return brokers


def run(folder: Path, seed: int, faults: int, s3: bool) -> Outcome:
    began = time.monotonic()

    def say(line: str) -> None:
        print(f"{time.monotonic() - began:4.0f} s  {line}", file=sys.stderr)

    with ExitStack() as stack:
        place = stack.enter_context(bucket(folder / "s3") if s3 else small_disk(folder / "disk"))
        if not place:
            say("No disk will be filled: that takes the right to mount a tmpfs.")
        outcome = Sweep(
            folder, place or Folder(folder), start_brokers(folder, stack), seed, faults, say
        ).run()
        if place and outcome.problems and not s3:
            shutil.copytree(folder / "disk", folder / "disk-copy")
    outcome.figures["seconds"] = round(time.monotonic() - began)
    return outcome


def report(outcome: Outcome) -> str:
    lines = ["| Fault | Struck | Missed |", "|---|---|---|"]
    lines += [
        f"| {name} | {count} | {outcome.missed[name]} |" for name, count in sorted(outcome.struck.items())
    ]
    lines += [f"| all | {outcome.struck.total()} | {outcome.missed.total()} |", ""]
    lines += [f"{name}: {figure:,}" for name, figure in outcome.figures.items()]
    verdict = [f"FAILED: {problem}" for problem in outcome.problems]
    return "\n".join(
        [*lines, "", *(verdict or ["Nothing was lost or repeated, and the findings are the same."])]
    )


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--faults", type=int, default=200, help="how many must strike")
    parser.add_argument("--s3", action="store_true", help="keep the store in SeaweedFS, and make that fail")
    options = parser.parse_args()
    if options.seed < 0 or options.faults < 1:
        parser.error("--seed takes 0 or more, and --faults 1 or more")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that brokers and the mount are cleared up
    folder = Path(tempfile.mkdtemp(prefix="gpulens-faults-"))
    print(f"The logs are in {folder}, which stays if the run fails.", file=sys.stderr)
    try:
        outcome = run(folder, options.seed, options.faults, options.s3)
    except (MissingTool, BrokerFailed) as error:
        print(error, file=sys.stderr)
        return 2
    print(report(outcome))
    if not outcome.problems:
        shutil.rmtree(folder)
    return bool(outcome.problems)


if __name__ == "__main__":
    sys.exit(main())
