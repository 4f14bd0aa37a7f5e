"""Runs the dashboard as a child process."""

import errno
import os
import pickle
import socket
import subprocess
import sys
from ipaddress import ip_address
from urllib.parse import urlsplit

from gpulens_core.allocator import reuse_memory
from gpulens_core.errors import UserError
from gpulens_core.settings import Settings
from gpulens_dashboard.access import LOOPBACK_NAMES, Access


def start_dashboard(settings: Settings, host: str, port: int) -> subprocess.Popen[bytes]:
    """Returns at once. The child ends when it is terminated, or when this process does."""
    address = _free_address(host, port)
    access = Access.of(settings.dashboard, on_loopback=ip_address(address).is_loopback)
    if warning := access.warning():
        print(warning, file=sys.stderr)
    environ = dict(os.environ)
    reuse_memory(environ)
    if access.on_loopback:
        # Else a web page that points its own name at 127.0.0.1 could read the dashboard.
        public = urlsplit(settings.dashboard.url or "").hostname or ""
        environ.setdefault("STREAMLIT_SERVER_ALLOWED_HOSTS", " ".join([*LOOPBACK_NAMES, host, public]))
    child = subprocess.Popen(
        [sys.executable, "-P", "-m", "gpulens_dashboard.child", address, str(port)],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        env=environ,
        start_new_session=True,  # Ctrl-C is for the parent to act on
    )
    assert child.stdin
    pickle.dump((settings, access), child.stdin)  # not as arguments, where anyone could read their secrets
    child.stdin.flush()
    return child


def dashboard_url(settings: Settings, host: str, port: int) -> str:
    return settings.dashboard.url or (f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}")


def is_listening(host: str, port: int) -> bool:
    try:
        socket.create_connection((host, port), timeout=1).close()
    except OSError:
        return False
    return True


def _free_address(host: str, port: int) -> str:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        with socket.create_server((host, port), family=family) as probe:
            return str(probe.getsockname()[0])
    except (OSError, OverflowError, TypeError) as error:
        taken = getattr(error, "errno", None) == errno.EADDRINUSE
        cause = "the port is in use" if taken else getattr(error, "strerror", error)
        fix = "Choose another with --port." if taken else "Check the host and the port."
        raise UserError(f"The dashboard cannot listen on {host}:{port}: {cause}. {fix}") from None
