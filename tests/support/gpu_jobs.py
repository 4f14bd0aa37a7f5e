"""Real processes to put on the stand-in's GPUs."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

# Like a CUDA program it holds a GPU's device open, by which the agent knows it inside a container.
_RANK = """
import os, sys, time
device = open(os.path.join(os.path.dirname(__file__), "nvidiactl"), "w")
for _ in range(int(sys.argv[1])):
    if os.fork() == 0:
        time.sleep(3600)
os.write(1, b"%d\\n" % os.getpid())
exec(sys.stdin.readline())
time.sleep(3600)
"""
_LAUNCHER = """
import subprocess, sys
for rank in [subprocess.Popen([sys.executable, "-S", *sys.argv[2:]]) for _ in range(int(sys.argv[1]))]:
    rank.wait()
"""


class GpuJob:
    def __init__(self, process: subprocess.Popen[str], ranks: int) -> None:
        self.process = process
        self.pids = sorted(int(process.stdout.readline()) for _ in range(ranks))

    def run(self, code: str) -> None:
        """Have a rank run one line of Python."""
        print(code, file=self.process.stdin, flush=True)


@contextmanager
def gpu_job(folder: Path, name: str = "train.py", ranks: int = 1, loaders: int = 0) -> Iterator[GpuJob]:
    """A script with a secret among its arguments. Several ranks are started by a `torchrun`."""
    (folder / name).write_text(_RANK)
    (folder / "torchrun").write_text(_LAUNCHER)
    launcher = [folder / "torchrun", str(ranks)] if ranks > 1 else []
    command = [sys.executable, "-S", *launcher, folder / name, str(loaders), "--token=hunter2"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, **pipes, text=True, start_new_session=True) as process:
        try:
            yield GpuJob(process, ranks)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
