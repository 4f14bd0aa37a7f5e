"""Time the dashboard's pages in Chromium, over a day of 1,024 GPUs and over ten days.

    python benchmarks/dashboard_speed.py make FOLDER       # the stores, for any number of runs: 1 GB
    python benchmarks/dashboard_speed.py day FOLDER        # every page, showing the whole day
    python benchmarks/dashboard_speed.py history FOLDER    # the last hour, with one day stored and with ten

Cold means that the page is the very first that a new server is asked for, by a browser with an empty cache,
with the store's files dropped from the kernel's cache. The time runs from the request for the address until
the page's script has ended and all its charts are painted. The server's start-up is not counted.
Server and browser share the machine.

`day` then follows links through all the pages on one server, for the time of a click and the memory of
a server in use. Memory is the sum of the peak resident sizes of the server's processes.
It exits with 1 if a goal is missed.
"""

import argparse
import os
import shutil
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import median
from typing import NamedTuple
from urllib.parse import urlencode

import polars as pl
import psutil
from playwright.sync_api import Browser, Page, sync_playwright

from dashboard_speed_store import make_stores
from gpulens_core.store.layout import Store
from gpulens_core.store.read import read

GOAL_S, GOAL_MIB = 2.0, 1024
DAYS = 10
NOISE = 1.1  # two runs of the same thing differ by about this much
CHART, TABLE = ".gl-plot img", ".gl-table td"
BROWSER_FLAGS = [
    "--disable-background-networking",
    "--disable-gpu",  # or it emulates one, on the cores that the server needs
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
DRAWN = """([title, sign]) => {
  const page = document.querySelector(`.st-key-page-${title.replaceAll(" ", "-")}`);
  if (document.querySelector(".gl-alarm")?.textContent.includes("This page failed")) throw "The page failed";
  return document.querySelector('.stApp[data-test-script-state="notRunning"]')
    && page?.querySelector(sign)
    && !page.querySelector('[data-testid="stSkeleton"], [data-stale="true"]')
    && [...page.querySelectorAll(".gl-plot img")].every((marks) => marks.complete && marks.naturalWidth)
    && performance.now();
}"""
FOLLOW = """(address) => {
  document.body.appendChild(Object.assign(document.createElement("a"), { href: address })).click();
  return performance.now();
}"""


class Case(NamedTuple):
    title: str
    query: dict[str, str]
    sign: str  # a selector for something that only the finished page has
    has_period: bool = True


class Figures(NamedTuple):
    drawn_s: float
    server_cpu_s: float
    browser_cpu_s: float
    peak_mib: float


def cases(root: Path) -> list[Case]:
    """The costliest open incident and its node, and the job with most GPU time: 128 GPUs for the day."""
    store = Store.open(str(root))
    found = (
        read(store, "findings", pl.col("end").is_null()).top_k(1, by="lost_gpu_seconds").row(0, named=True)
    )
    job = read(store, "jobs", pl.col("end").is_null()).top_k(1, by="gpu_time_s")["id"].item()
    return [
        Case("Fleet", {"page": "fleet"}, ".gl-bar"),
        Case("Incidents", {"page": "incident"}, f".gl-card, {TABLE}"),
        Case("Incident", {"finding": found["id"]}, CHART, has_period=False),
        Case("Nodes", {"page": "node"}, TABLE),
        Case("Node", {"page": "node", "node": found["node"]}, CHART),
        Case("Jobs", {"page": "job"}, TABLE),
        Case("Job", {"page": "job", "job": job}, CHART),
        Case("Efficiency", {"page": "efficiency"}, CHART),
        Case("Explore", {"page": "explore"}, f".stDataFrame canvas, {TABLE}"),
        Case("Analyze a log", {"page": "analyze"}, "input[type=file]", has_period=False),
        Case("Planning", {"page": "planning"}, CHART, has_period=False),
    ]


def address(case: Case, since: str) -> str:
    return "?" + urlencode(case.query | ({"since": since} if case.has_period else {}))


class Server(NamedTuple):
    url: str
    processes: list[psutil.Process]

    def peak_mib(self) -> float:
        statuses = (Path(f"/proc/{each.pid}/status").read_text() for each in self.processes)
        return sum(int(status.partition("VmHWM:")[2].split()[0]) for status in statuses) / 1024


def cpu_s(processes: list[psutil.Process]) -> float:
    total = 0.0
    for each in processes:
        with suppress(psutil.NoSuchProcess):
            total += sum(each.cpu_times()[:2])
    return total


def browser_processes() -> list[psutil.Process]:
    found = []
    for each in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            found += [each] * ("chrom" in each.name())
    return found


@contextmanager
def new_server(root: Path) -> Iterator[Server]:
    for path in filter(Path.is_file, root.rglob("*")):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "gpulens", "dashboard", "--store", str(root), "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()  # it prints its address once it listens
            parent = psutil.Process(process.pid)
            yield Server(f"http://127.0.0.1:{port}/", [parent, *parent.children(recursive=True)])
        finally:
            process.terminate()


@contextmanager
def new_tab(browser: Browser) -> Iterator[Page]:
    with browser.new_context(viewport={"width": 1920, "height": 1080}) as context:
        page, processes = context.new_page(), browser_processes()
        for _ in range(20):  # a new window draws its own toolbar, which is no part of any page
            before_s = cpu_s(processes)
            page.wait_for_timeout(150)
            if cpu_s(processes) - before_s < 0.02:
                break
        yield page


def drawn_s(page: Page, case: Case) -> float:
    """Since the tab was last sent to an address."""
    drawn = page.wait_for_function(DRAWN, arg=[case.title, case.sign], timeout=60_000, polling=25)
    return drawn.json_value() / 1000


def cold(browser: Browser, root: Path, case: Case, since: str) -> Figures:
    with new_server(root) as server, new_tab(browser) as page:
        sides = (server.processes, browser_processes())
        before_s = [cpu_s(side) for side in sides]
        page.goto(server.url + address(case, since), wait_until="commit")
        took_s = drawn_s(page, case)
        used_s = (cpu_s(side) - before for side, before in zip(sides, before_s, strict=True))
        return Figures(took_s, *used_s, server.peak_mib())


def clicked(browser: Browser, root: Path, pages: list[Case]) -> tuple[list[float], float]:
    """Each page's first showing, and the server's peak memory."""
    with new_server(root) as server, new_tab(browser) as page:
        page.goto(server.url + "?runbook=hang")
        drawn_s(page, Case("Runbook", {}, "h1"))
        times = [-page.evaluate(FOLLOW, address(case, "24h")) / 1000 + drawn_s(page, case) for case in pages]
        return times, server.peak_mib()


def middle(runs: list[Figures]) -> Figures:
    return Figures(*map(median, zip(*runs, strict=True)))


def day(browser: Browser, folder: Path, pages: list[Case], repeat: int) -> bool:
    clicks, in_use_mib = clicked(browser, folder / "day", pages)
    print("| Page | Cold, s | By a click, s | Server's CPU, s | Browser's CPU, s | Peak, MiB |")
    print("|---" * 6 + "|")
    slowest_s, most_mib = 0.0, in_use_mib
    for case, click_s in zip(pages, clicks, strict=True):
        drawn, *cpu, mib = middle([cold(browser, folder / "day", case, "24h") for _ in range(repeat)])
        seconds = " | ".join(f"{each:.2f}" for each in (drawn, click_s, *cpu))
        print(f"| {case.title} | {seconds} | {mib:.0f} |", flush=True)
        slowest_s, most_mib = max(slowest_s, drawn), max(most_mib, mib)
    print(f"\nOne server that showed them all peaked at {in_use_mib:.0f} MiB.")
    print(
        f"At most {slowest_s:.2f} s and {most_mib:.0f} MiB, against goals of {GOAL_S} s and {GOAL_MIB} MiB."
    )
    return slowest_s <= GOAL_S and most_mib <= GOAL_MIB


def history(browser: Browser, folder: Path, pages: list[Case], repeat: int) -> bool:
    print(f"| The last hour, cold | 1 day, s | {DAYS} days, s | Server's CPU, s |\n|---|---|---|---|")
    short_s = long_s = 0.0
    for case in (case for case in pages if case.has_period):
        runs = [[cold(browser, folder / name, case, "1h") for name in ("day", "long")] for _ in range(repeat)]
        short, long = (middle(list(each)) for each in zip(*runs, strict=True))
        cpu = f"{short.server_cpu_s:.2f} and {long.server_cpu_s:.2f}"
        print(f"| {case.title} | {short.drawn_s:.2f} | {long.drawn_s:.2f} | {cpu} |", flush=True)
        short_s, long_s = short_s + short.drawn_s, long_s + long.drawn_s
    print(f"\nTogether they take {long_s / short_s:.2f} times as long. Up to {NOISE} counts as no slower.")
    return long_s / short_s <= NOISE


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=["make", "day", "history"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--pages", nargs="+", metavar="TITLE", help="only these, such as Fleet")
    parser.add_argument("--repeat", type=int, default=1, help="give the median of so many cold runs")
    options = parser.parse_args()
    if options.part == "make":
        options.folder.mkdir()
        make_stores(options.folder / "day", options.folder / "long", DAYS)
        os.sync()  # or the kernel could not drop them from its cache
        return 0
    pages = [case for case in cases(options.folder / "day") if case.title in (options.pages or [case.title])]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=BROWSER_FLAGS)
        part = day if options.part == "day" else history
        return int(not part(browser, options.folder, pages, options.repeat))


if __name__ == "__main__":
    sys.exit(main())
