"""Teams, mail and whatever else Apprise can reach.

Each message is sent by a child process. Apprise's calls cannot be interrupted and read answers of any size,
and it and its libraries log URLs: a child can be stopped, limited, and not listened to.
"""

import signal
import subprocess
import sys
from pathlib import Path
from typing import Self

import msgspec

from gpulens_alerts.notification import Notification, TryAgain
from gpulens_alerts.receivers.failures import failure_of
from gpulens_alerts.receivers.message import compose, defused
from gpulens_core.errors import UserError

_CHILD = (sys.executable, "-P", str(Path(__file__).with_name("apprise_child.py")))
_START_S = 60.0  # the child keeps the time-out itself, from when Apprise has loaded
_TYPES = {"critical": "failure", "warning": "warning", "info": "info"}


class _Outcome(msgspec.Struct):
    understood: bool
    sent: bool = False
    status: int | None = None  # of the last HTTP answer
    retry_after: str | None = None


class AppriseUrl:
    refresh_s = None

    def __init__(self, url: str, timeout_s: float) -> None:
        self._url, self._timeout_s = url, timeout_s

    def checked(self) -> Self:
        try:
            understood = self._call(None).understood
        except TryAgain as error:
            raise UserError(f"{error}.") from None
        if not understood:
            raise UserError("its `url` is neither https://HOST/PATH nor one that Apprise understands.")
        return self

    def send(self, notification: Notification) -> None:
        message = compose(notification)
        title = defused(message.headline)
        kind = "success" if notification.status == "resolved" else _TYPES[notification.severity]
        outcome = self._call({"title": title, "body": message.chat_body() or title, "notify_type": kind})
        if outcome.sent:
            return
        if outcome.status and outcome.status >= 300:
            raise failure_of(outcome.status, outcome.retry_after)
        raise TryAgain("Apprise could not send it; `apprise -vv -b test URL` says why")

    def _call(self, message: dict[str, str] | None) -> _Outcome:
        """The URL goes by way of standard input, since any user can read a command line."""
        request = msgspec.json.encode({"url": self._url, "timeout_s": self._timeout_s, "message": message})
        try:
            child = subprocess.run(
                _CHILD,
                input=request,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                timeout=_START_S + self._timeout_s,
                start_new_session=True,  # Ctrl-C lets the message finish
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise TryAgain(f"Apprise could not be run ({type(error).__name__})") from None
        if child.returncode == -signal.SIGALRM:
            raise TryAgain(f"no answer in {self._timeout_s:g} s")
        if child.returncode:
            raise TryAgain(f"Apprise stopped with status {child.returncode}")
        return msgspec.json.decode(child.stdout, type=_Outcome)
