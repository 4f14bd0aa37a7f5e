import subprocess
import sys

from support.broker import free_port


def pipeline(folder, *flags):
    command = [sys.executable, "-m", "gpulens", "pipeline", *flags]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120)


def test_with_no_broker_named_it_says_so_and_makes_no_store(tmp_path):
    result = pipeline(tmp_path)
    assert result.returncode == 2
    assert "--kafka" in result.stderr
    assert not list(tmp_path.iterdir())


def test_with_the_broker_down_it_waits_and_says_so_once_for_each_topic(tmp_path):
    result = pipeline(tmp_path, "--kafka", f"127.0.0.1:{free_port()}", "--duration", "2")
    assert result.returncode == 0
    assert result.stderr.count("waits, and loses nothing") == 2
    assert "Traceback" not in result.stderr
