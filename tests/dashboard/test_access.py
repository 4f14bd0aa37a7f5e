"""Who is let in, and to do what."""

import re
from pathlib import Path

import pytest

from gpulens_core.errors import UserError
from gpulens_core.settings import load_settings
from gpulens_core.settings.dashboard import DashboardSettings
from gpulens_dashboard.access import SIGN_IN_LASTS_S, Access, Refused

URL, SECRET = "https://example.org/gpus", "hunter2-hunter2-hunter2"
OIDC = {
    "url": URL,
    "oidc_issuer": "https://id.example.org",
    "oidc_client_id": "a",
    "oidc_client_secret": SECRET,
}
PROXY = {"url": URL, "proxy_user_header": "X-User", "proxy_secret": SECRET}
LOCAL = "http://localhost:8501"


def access(on_loopback=True, **settings):
    return Access.of(DashboardSettings(**settings), on_loopback=on_loopback)


@pytest.mark.parametrize(
    ("settings", "origin", "writes", "page_warns", "log_warns"),
    [
        ({}, LOCAL, True, False, False),
        ({}, "http://[::1]:9000", True, False, False),
        ({"anonymous_writes": False}, LOCAL, False, False, False),
        ({"on_loopback": False}, LOCAL, False, True, True),
        ({"on_loopback": False, "anonymous_writes": True}, LOCAL, True, False, True),
        ({"url": URL}, LOCAL, False, True, True),  # a proxy with no sign-in
        ({}, "https://example.org", False, True, False),  # one that the settings do not name
        ({}, None, False, True, False),
    ],
)
def test_with_no_sign_in_only_this_machine_writes(settings, origin, writes, page_warns, log_warns):
    rules = access(**settings)
    viewer = rules.anonymous(origin)
    assert (viewer.may_write, bool(viewer.warning), bool(rules.warning())) == (writes, page_warns, log_warns)


def sign_in(now_s=0, **claims):
    rules = access(**OIDC, readers=("*@example.org", "sub:7"), writers=("OnCall@example.org", "group:ops"))
    return rules.signed_in(
        {"is_logged_in": True, "iat": 0, "sub": "1", "email_verified": True} | claims, now_s
    )


@pytest.mark.parametrize(
    ("claims", "name", "writes"),
    [
        ({"email": "user@example.org"}, "user@example.org", False),
        ({"email": "oncall@Example.org"}, "oncall@Example.org", True),
        ({"groups": ["dev", "ops"]}, "sub:1", True),
        ({"groups": "ops"}, "sub:1", True),
        ({"sub": "7", "email": "oncall@example.org", "email_verified": False}, "sub:7", False),
    ],
)
def test_readers_read_and_writers_write(claims, name, writes):
    assert sign_in(**claims)[:2] == (name, writes)


@pytest.mark.parametrize(
    "claims",
    [
        {"email": "user@example.org.invalid"},
        {"email": "user@badexample.org"},
        {"email": "oncall@example.org", "email_verified": "false"},
        {"email": "oncall@example.org", "email_verified": None},
        {"sub": "user@example.org"},
        {"sub": "group:ops"},
        {"groups": "devops"},
    ],
)
def test_others_are_refused(claims):
    with pytest.raises(Refused):
        sign_in(**claims)


def test_a_sign_in_runs_out():
    assert sign_in(groups=["ops"]).until_s == SIGN_IN_LASTS_S
    assert sign_in(SIGN_IN_LASTS_S + 1, groups=["ops"]) is None
    assert sign_in(groups=["ops"], is_logged_in=False) is None


def test_a_proxy_is_known_by_its_secret_and_must_name_one_user():
    rules = access(**PROXY, writers=("kim",))
    sent = ([SECRET], [], [""], [SECRET[:-1]], ["é"], ["x", SECRET])
    assert [rules.is_from_proxy(each) for each in sent] == [True] + [False] * 5
    assert [rules.behind_proxy([name]).may_write for name in ("Kim", "user", "\u212aim")] == [
        True,
        False,
        False,
    ]
    for names in ([], [" "], ["kim", "user"], ["kim, user"]):
        with pytest.raises(Refused):
            rules.behind_proxy(names)
    with pytest.raises(Refused):
        access(**PROXY, readers=("kim",)).behind_proxy(["user"])


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (OIDC, "anyone in the world"),
        (OIDC | PROXY, "not both"),
        (PROXY | {"url": None}, "needs `url`"),
        (PROXY | {"proxy_secret": None}, "needs `proxy_secret`"),
        (PROXY | {"proxy_secret": "hunter2"}, "16 characters"),
        (PROXY | {"proxy_secret": "env:hunter2"}, "not set"),
        (PROXY | {"anonymous_writes": True}, "no one is anonymous"),
        ({"readers": ("user",)}, "need a sign-in"),
    ],
)
def test_half_a_sign_in_is_refused_without_showing_a_secret(settings, cause):
    with pytest.raises(UserError, match=cause) as refusal:
        access(**settings)
    assert "hunter2" not in f"{refusal.value} {DashboardSettings(**settings)}"


def test_a_secret_can_come_from_a_file(tmp_path):
    (tmp_path / "key").write_text(f"\ufeff{SECRET}\r\n")
    assert access(**PROXY | {"proxy_secret": f"file:{tmp_path / 'key'}"}).is_from_proxy([SECRET])


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("URL", "https://user:hunter2@example.org"),
        ("URL", "example.org"),
        ("OIDC_ISSUER", "http://example.org"),
    ],
)
def test_an_unsafe_address_is_refused(key, value):
    with pytest.raises(UserError, match="must be such as") as refusal:
        load_settings(environ={f"GPULENS_DASHBOARD__{key}": value})
    assert "hunter2" not in str(refusal.value)


def test_alerts_link_to_the_dashboards_address_unless_told_another():
    environ = {"GPULENS_DASHBOARD__URL": URL}
    assert load_settings(environ=environ).alerts.dashboard_url == URL
    other = load_settings(environ=environ | {"GPULENS_ALERTS__DASHBOARD_URL": LOCAL})
    assert other.alerts.dashboard_url == LOCAL


def test_the_manuals_examples_are_accepted(tmp_path):
    (tmp_path / "secret").write_text("0123456789abcdef\n")
    manual = (Path(__file__).parents[2] / "docs/dashboard.md").read_text(encoding="utf-8")
    examples = re.findall(r"```toml\n(.*?)```", manual, re.DOTALL)
    assert len(examples) == 2
    for example in examples:
        file = tmp_path / "gpulens.toml"
        file.write_text(re.sub(r'"(env|file):.*"', f'"file:{tmp_path}/secret"', example))
        assert Access.of(load_settings(file, environ={}).dashboard, on_loopback=False).warning() is None
