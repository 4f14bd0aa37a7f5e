"""Runs Slurm's own commands, which always match the cluster's version and way of authenticating."""

import os
import secrets
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from gpulens_core.settings.slurm import SlurmSettings
from gpulens_producers.collectors.base import Unavailable
from gpulens_producers.collectors.system import exists

Row = dict[str, str]

# Where a configless slurmd keeps what the controller sent it.
_CACHED_CONFS = ("/run/slurm/conf/slurm.conf", "/var/spool/slurmd/conf-cache/slurm.conf")
# These would filter or reshape the answers.
_PREFERENCES = ("SQUEUE_", "SINFO_", "SCONTROL_", "SLURM_CLUSTERS", "SLURM_JSON", "SLURM_YAML")
_CHECK = "Check `scontrol ping` as the same user, and that munge is running."


def is_configured(settings: SlurmSettings) -> bool:
    """Whether this machine belongs to a Slurm cluster. A client that is merely installed does not count."""
    if settings.conf:
        return True
    if not (squeue := shutil.which("squeue")):
        return False
    usual = ("/etc/slurm/slurm.conf", f"{Path(squeue).resolve().parent.parent}/etc/slurm.conf")
    return bool(os.environ.get("SLURM_CONF")) or any(map(exists, (*usual, *_CACHED_CONFS)))


class SlurmClient:
    def __init__(self, settings: SlurmSettings) -> None:
        self._timeout_s = settings.timeout_s
        self._conf = settings.conf or os.environ.get("SLURM_CONF")

    def run(self, command: str, *arguments: str) -> str:
        """What it prints, or Unavailable."""
        if self._conf and not os.access(self._conf, os.R_OK):  # Slurm would wait a minute for it
            raise Unavailable(f"cannot read {self._conf}", "Point slurm.conf, the setting, at Slurm's file.")
        is_daemon = command == "slurmd"  # it prints only to its log, and does not look for a cached conf
        conf = self._conf or (next(filter(exists, _CACHED_CONFS), None) if is_daemon else None)
        env = {name: value for name, value in os.environ.items() if not name.startswith(_PREFERENCES)}
        env |= {"SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "256"} | ({"SLURM_CONF": conf} if conf else {})
        try:
            done = subprocess.run(
                [_find(command), *arguments],
                env=env,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=self._timeout_s,
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise Unavailable(f"{command} gave no answer in {self._timeout_s:g} s", _CHECK) from None
        except OSError as error:
            fix = "Put Slurm's commands on the PATH."
            raise Unavailable(f"cannot run {command}: {error.strerror}", fix) from None
        # Decoded here, since text mode would turn a carriage return in a job's name into a newline.
        out, errors = done.stdout.decode(errors="replace"), done.stderr.decode(errors="replace")
        if done.returncode:
            said = (errors.strip() or out.strip() or f"status {done.returncode}").splitlines()[-1]
            raise Unavailable(f"{command} failed: {said[:300]}", _CHECK)
        return out + errors if is_daemon else out

    def table(self, command: str, fields: Sequence[str], *arguments: str) -> list[Row]:
        """Rows of squeue or sinfo. A job's name can hold any delimiter but one that nobody can foresee."""
        end = f"|{secrets.token_hex(6)}|"
        layout = "--Format=" + ",".join(f"{field}:{end}" for field in fields)
        options = ("--noheader", "--all", "--local", "--noconvert", layout)
        *cells, rest = self.run(command, *options, *arguments).split(end)
        if rest.strip() or len(cells) % len(fields):
            raise Unavailable(f"cannot read the answer of {command}", "gpulens needs Slurm 22.05 or later.")
        rows = (cells[start : start + len(fields)] for start in range(0, len(cells), len(fields)))
        return [dict(zip(fields, (first.strip(), *others), strict=True)) for first, *others in rows]


def _find(command: str) -> str:
    """slurmd is in the sbin beside the clients' folder, which is seldom on a user's PATH."""
    squeue = shutil.which("squeue")
    beside = squeue and shutil.which(command, path=Path(squeue).resolve().parent.parent / "sbin")
    return shutil.which(command) or beside or command
