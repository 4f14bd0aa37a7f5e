"""The systemd units and their example settings."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from support.deployed import settings_of
from support.slurm import Slurm

DEPLOY = Path(__file__).parents[2] / "deploy"
PARTS = ("agent", "poller", "pipeline", "alerts", "dashboard")
PROGRAM = "/opt/gpulens/bin/gpulens"
BLINDING = {"DeviceAllow", "DevicePolicy", "PrivateDevices", "ProtectClock", "ProtectKernelLogs"}
BLINDING |= {
    "PrivateNetwork",
    "PrivatePIDs",
    "PrivateUsers",
    "ProcSubset",
    "ProtectProc",
    "User",
    "DynamicUser",
}


def unit(part):
    files = [DEPLOY / f"systemd/gpulens-{part}.service", *DEPLOY.glob("systemd/gpulens-.service.d/*")]
    lines = (line for file in files for line in file.read_text().splitlines() if not line.startswith("#"))
    return dict(line.split("=", 1) for line in lines if "=" in line)


def settings(part):
    program, *arguments = shlex.split(unit(part)["ExecStart"])
    assert (program, arguments[0]) == (PROGRAM, part)
    return settings_of(arguments, {}, DEPLOY / "gpulens.toml")


def test_all_parts_load_the_example_settings_and_can_share_a_machine():
    addresses = [settings(part).monitoring.address() for part in PARTS]
    assert len(set(addresses)) == len(PARTS)
    assert {address[0] for address in addresses if address} == {"127.0.0.1"}
    assert settings("pipeline").housekeeping.keep_days.gpu_samples == 14


def test_only_the_stores_writers_may_write_it():
    writable = {part: f"/var/lib/{unit(part).get('StateDirectory')}" for part in PARTS}
    writers = [part for part in PARTS if writable[part] == settings(part).store]
    assert writers == ["pipeline", "alerts", "dashboard"]
    assert settings("dashboard").dashboard.anonymous_writes is False
    assert {unit(part)["ProtectSystem"] for part in PARTS} == {"strict"}


def test_hardening_does_not_blind_the_agent():
    assert not BLINDING & unit("agent").keys()
    assert "CAP_SYSLOG" in unit("agent")["CapabilityBoundingSet"].split()


def test_slurmd_lists_its_gpus_with_only_the_agents_capabilities(tmp_path):
    names = unit("agent")["CapabilityBoundingSet"].replace("CAP_", "+").lower().split()
    confined = ["setpriv", "--no-new-privs", "--groups=0", f"--bounding-set=-all,{','.join(names)}"]
    with Slurm(tmp_path, gpus=1, slurmd=False) as slurm:
        command = [*confined, "slurmd", "-G", "-N", slurm.node]
        done = subprocess.run(command, env=os.environ | slurm.env, capture_output=True, text=True)
    assert "nvidia0" in done.stderr


def test_systemd_finds_no_fault(tmp_path):
    if not shutil.which("systemd-analyze"):
        pytest.skip("Checking units needs systemd-analyze: apt-get install systemd")
    units = list(shutil.copytree(DEPLOY / "systemd", tmp_path / "units").glob("*.service"))
    for file in units:
        file.write_text(file.read_text().replace(PROGRAM, shutil.which("true")))
    done = subprocess.run(["systemd-analyze", "verify", *units], capture_output=True, text=True)
    # It only warns of an unknown key, and may also complain of this machine's own units.
    assert (done.returncode, [line for line in done.stderr.splitlines() if "gpulens" in line]) == (0, [])
    assert len(units) == len(PARTS)
