"""Without a scheduler, a job is a user's command: what it is called, and which process began it."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from gpulens_producers.attribution.processes import Process

_MAX_NAME_CHARS = 128
_PYTHON = re.compile(r"(i?python|pypy)[\d.]*t?")
_PYTHON_OPTIONS_WITH_VALUE = ("-W", "-X", "--check-hash-based-pycs")
# An option that takes the rest of the command line, perhaps after others and with its value attached: -umpkg.
_PYTHON_TARGET = re.compile(r"-[bBdEiIOPqsSuvx]*([cm])(.*)", re.DOTALL)
_INTERPRETERS = frozenset({"julia", "node", "perl", "ruby"})
_LAUNCHERS = frozenset(
    {
        *("torchrun", "torch.distributed.run", "torch.distributed.launch"),
        *("accelerate", "accelerate-launch", "accelerate.commands.launch"),
        *("deepspeed", "deepspeed.launcher.launch", "horovodrun"),
        *("mpirun", "mpiexec", "orterun", "prterun", "orted", "prted"),
        *("mpiexec.hydra", "hydra_pmi_proxy", "mpirun.openmpi", "mpiexec.openmpi"),
        *("mpirun.mpich", "mpiexec.mpich"),
    }
)


def command_name(argv: Sequence[str]) -> str:
    """Such as "train.py" or "vllm". Never an argument, which can hold a secret."""
    name, is_module = _program(argv)
    return (name.partition(".")[0] if is_module else name)[:_MAX_NAME_CHARS]


def command_of(lineage: Sequence[Process]) -> tuple[Process, str]:
    """The process that began the command which `lineage[0]` is part of, and the command's name."""
    main = 0
    while main + 1 < len(lineage) and _works_for(lineage[main].argv, lineage[main + 1].argv):
        main += 1
    # Shell wrappers may stand between a launcher and its ranks.
    launchers = [process for process in lineage[main:] if _program(process.argv)[0] in _LAUNCHERS]
    return launchers[-1] if launchers else lineage[main], command_name(lineage[main].argv)


def _works_for(child: Sequence[str], parent: Sequence[str]) -> bool:
    """Whether the child is a fork, a further rank or a worker of the parent, and no command of its own."""
    if "--multiprocessing-fork" in child or any(
        word.startswith("from multiprocessing") for word in child[:8]
    ):
        return True
    name = command_name(child)
    # Inference servers give their workers titles such as VLLM::Worker_TP0.
    if "::" in name:
        return "::" in command_name(parent) or bool(_PYTHON.fullmatch(_base(_words(parent)[0])))
    return _program(child) == _program(parent)


def _program(argv: Sequence[str]) -> tuple[str, bool]:
    """The script, module or executable that a command line runs, and whether it is a module."""
    first, *rest = _words(argv)
    executable = _base(first)
    if _PYTHON.fullmatch(executable):
        return _python_target(rest) or (executable, False)
    if executable in _INTERPRETERS and rest and not rest[0].startswith("-"):
        return _base(rest[0]), False
    return executable, False


def _python_target(arguments: Sequence[str]) -> tuple[str, bool] | None:
    words = iter(arguments)
    for word in words:
        if found := _PYTHON_TARGET.fullmatch(word):
            return (found[2] or next(words, "python"), True) if found[1] == "m" else None
        if word == "-":
            return None
        if word in _PYTHON_OPTIONS_WITH_VALUE:
            next(words, None)
        elif not word.startswith("-"):
            return _base(word.removesuffix("/__main__.py")), False
    return None


def _words(argv: Sequence[str]) -> Sequence[str]:
    # A process that sets its own title leaves it, arguments and all, in the first word.
    return argv[0].split() if len(argv) == 1 else argv


def _base(path: str) -> str:
    return PurePosixPath(path).name or path
