"""The archive's launcher and its builder's refusals. A whole build downloads a Python, so none is run."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[2] / "deploy/agent-archive"


def test_the_launcher_finds_its_python_through_a_link_and_ignores_the_nodes_own(tmp_path):
    home = tmp_path / "some where"
    for folder in ("bin", "python/bin"):
        (home / folder).mkdir(parents=True)
    shutil.copy(FOLDER / "gpulens", home / "bin")
    python = home / "python/bin/python3"
    python.write_text(
        '#!/bin/sh\nprintf "%s\\n" "$@" "$PYTHONHOME$PYTHONPATH" "$OPENSSL_CONF" "$SSL_CERT_FILE"\n'
    )
    python.chmod(0o755)
    (tmp_path / "link").symlink_to(home / "bin/gpulens")
    env = {
        "PATH": os.environ["PATH"],
        "PYTHONHOME": "/usr",
        "PYTHONPATH": "/old",
        "SSL_CERT_FILE": "/site.pem",
    }
    said = subprocess.check_output([tmp_path / "link", "agent", "two words"], env=env, text=True)
    assert said.splitlines() == ["-m", "gpulens", "agent", "two words", "", "/dev/null", "/site.pem"]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--pyton", "x"], "Usage:"),
        (["--out"], "--out needs a folder"),
        (["--python", "absent"], "is not Python 3.11 or later"),
        (["--python", "venv"], "A virtual environment will not do"),
    ],
)
def test_the_builder_refuses_bad_input_and_leaves_nothing(tmp_path, arguments, complaint):
    (tmp_path / "venv/bin").mkdir(parents=True)
    (tmp_path / "venv/bin/python3").symlink_to(Path(sys.executable).resolve())
    env = os.environ | {"TMPDIR": str(tmp_path)}
    done = subprocess.run(
        [FOLDER / "build", *arguments], cwd=tmp_path, env=env, capture_output=True, text=True
    )
    assert done.returncode == 2
    assert complaint in done.stderr
    assert [each.name for each in tmp_path.iterdir()] == ["venv"]
