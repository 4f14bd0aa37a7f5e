"""Runs tasks in processes of one thread each, and keeps their results, so that a run can be resumed."""

import gc
import hashlib
import os
import sys
import time
from collections.abc import Hashable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor, as_completed
from functools import partial
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from gpulens_core.allocator import reuse_memory

Key = TypeVar("Key", bound=Hashable)
Result = TypeVar("Result")

_PACKAGES = ("gpulens_core", "gpulens_detectors", "gpulens_pipeline", "gpulens_producers", __package__)
_ONLY_REPORT = ("__main__.py", "figures.py", "markdown.py", "report.py", "targets.py")


def run_all(
    tasks: Mapping[Key, partial[Result]], kind: type[Result], folder: Path, processes: int
) -> dict[Key, Result]:
    """A result is used again only if neither its task nor any code that it runs has changed."""
    code = hashlib.sha256(b"".join(path.read_bytes() for path in _sources())).hexdigest()
    folder.mkdir(parents=True, exist_ok=True)
    paths = {key: folder / f"{_digest(task, code)}.json" for key, task in tasks.items()}
    reuse_memory(os.environ)
    os.environ.update(POLARS_MAX_THREADS="1", OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    with ProcessPoolExecutor(processes, get_context("spawn")) as pool:
        waiting = {
            pool.submit(_keep, tasks[key], path): key for key, path in paths.items() if not path.exists()
        }
        try:
            for done, future in enumerate(as_completed(waiting), 1):
                print(
                    f"{done}/{len(waiting)} {waiting[future]}: {future.result():.0f} CPU-s", file=sys.stderr
                )
        finally:
            pool.shutdown(cancel_futures=True)
    return {key: msgspec.json.decode(path.read_bytes(), type=kind) for key, path in paths.items()}


def _sources() -> Iterator[Path]:
    for package in _PACKAGES:
        paths = sorted(Path(import_module(str(package)).__path__[0]).rglob("*"))
        reports = _ONLY_REPORT if package == __package__ else ()
        yield from (path for path in paths if path.suffix == ".py" and path.name not in reports)


def _digest(task: partial[Any], code: str) -> str:
    return hashlib.sha256(repr((task.func.__name__, task.args, code)).encode()).hexdigest()[:24]


def _keep(task: partial[Any], path: Path) -> float:
    gc.set_threshold(100_000)  # a step holds very many small objects, and next to no cycles
    started_s = time.process_time()
    draft = path.with_suffix(".part")
    draft.write_bytes(msgspec.json.encode(task()))
    draft.replace(path)
    return time.process_time() - started_s
