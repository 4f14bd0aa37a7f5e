"""Work that a visitor asks for runs in a process of its own, so that it cannot take the dashboard down."""

import os
import pickle
import re
import resource
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

from gpulens_core.errors import UserError
from gpulens_core.text import size

T = TypeVar("T")

_LOOK_EVERY_S = 0.02
# One at a time, so that the limits hold for all visitors together.
_TURN = threading.Lock()
_WAIT_FOR_TURN_S = 30
# What Python and the S3 clients need. Other variables may hold the secrets of Kafka or of a receiver.
_KEPT_VARIABLES = re.compile(r"(AWS_|SSL_CERT_|PYTHON|LD_|LC_).*|(HTTPS?|NO)_PROXY|HOME|LANG", re.IGNORECASE)


class Limits(NamedTuple):
    seconds: float
    memory_bytes: int
    advice: str  # what to do about either


def confined(work: Callable[[], T], limits: Limits) -> T:
    """Its result, or a UserError. `work` is pickled, and runs in an empty folder that goes when it ends."""
    if not _TURN.acquire(timeout=_WAIT_FOR_TURN_S):
        raise UserError("The dashboard is busy with other queries or logs. Try again in a minute.")
    try:
        with tempfile.TemporaryDirectory(prefix="gpulens-") as name:
            folder = Path(name)
            _run(pickle.dumps(work), folder, limits)
            outcome: T | UserError = pickle.loads((folder / "outcome").read_bytes())
    except OSError as error:
        raise UserError(f"The dashboard cannot work in {tempfile.gettempdir()}: {error.strerror}.") from error
    finally:
        _TURN.release()
    if isinstance(outcome, UserError):
        raise outcome
    return outcome


def _run(work: bytes, folder: Path, limits: Limits) -> None:
    environ = {name: value for name, value in os.environ.items() if _KEPT_VARIABLES.fullmatch(name)}
    environ |= {"TMPDIR": str(folder), "POLARS_MAX_THREADS": "2", "OMP_NUM_THREADS": "2"}
    deadline = time.monotonic() + limits.seconds
    command = [sys.executable, "-P", "-m", __name__, str(folder)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, env=environ) as child:
        try:
            assert child.stdin
            pickle.dump(work, child.stdin)  # still pickled, so that the child's imports do not hold this up
            child.stdin.flush()
            while child.poll() is None:
                if time.monotonic() > deadline:
                    raise UserError(f"Stopped at the limit of {limits.seconds:g} s. {limits.advice}")
                if _resident_bytes(child.pid) > limits.memory_bytes:
                    raise UserError(
                        f"Stopped at the limit of {size(limits.memory_bytes)} of memory. {limits.advice}"
                    )
                time.sleep(_LOOK_EVERY_S)
        finally:
            child.kill()
    if child.returncode:
        raise UserError(
            f"The work crashed or ran out of memory (status {child.returncode}); the dashboard's log may say "
            f"more. {limits.advice}"
        )


def _resident_bytes(pid: int) -> int:
    """Watched, since an rlimit counts what allocators and threads only reserve."""
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * resource.getpagesize()


def _exit_with_parent(folder: Path) -> None:
    """The parent holds the other end of standard input, which closes however the parent dies."""
    os.read(sys.stdin.fileno(), 1)
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(1)


def _main(folder: Path) -> None:
    work = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_exit_with_parent, args=(folder,), daemon=True).start()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(OSError):  # when the machine runs short, the kernel then picks this process
        Path("/proc/self/oom_score_adj").write_text("1000")
    (folder / "files").mkdir()
    os.chdir(folder / "files")
    try:
        outcome = pickle.loads(work)()
    except UserError as error:
        outcome = UserError(str(error))
    (folder / "outcome").write_bytes(pickle.dumps(outcome))
    os._exit(0)  # a scan that was left unfinished would hold up the interpreter's exit


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
