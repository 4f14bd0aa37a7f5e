"""The process that checks one Apprise URL, or sends one message to it: see apprise_url.py."""

import json
import resource
import signal
import sys
from contextlib import redirect_stdout
from typing import Any

import apprise
import requests

_MEMORY_BYTES = 512 * 2**20


def attempt(url: str, timeout_s: float, message: dict[str, Any] | None) -> dict[str, Any]:
    asset = apprise.AppriseAsset(app_id="gpulens", app_desc="gpulens", async_mode=False, http_redirects=False)
    services = apprise.Apprise(asset=asset)
    outcome: dict[str, Any] = {"understood": services.add(url)}
    if message and outcome["understood"]:
        _note_answers(outcome)
        signal.setitimer(signal.ITIMER_REAL, timeout_s)  # which ends this process
        outcome["sent"] = bool(services.notify(**message, body_format=apprise.NotifyFormat.TEXT))
        signal.setitimer(signal.ITIMER_REAL, 0)
    return outcome


def _note_answers(outcome: dict[str, Any]) -> None:
    """Apprise tells only whether it worked, and not whether or when to try again."""
    send = requests.Session.send

    def send_and_note(*args: Any, **kwargs: Any) -> requests.Response:
        answer = send(*args, **kwargs)
        outcome.update(status=answer.status_code, retry_after=answer.headers.get("Retry-After"))
        return answer

    requests.Session.send = send_and_note  # type: ignore[method-assign]


if __name__ == "__main__":
    _, most = resource.getrlimit(resource.RLIMIT_DATA)
    if most == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_BYTES, most))
    with redirect_stdout(sys.stderr):
        result = attempt(**json.load(sys.stdin.buffer))
    json.dump(result, sys.stdout)
