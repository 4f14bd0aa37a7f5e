"""`pytest --no-skips`: a skip is a failure, unless the test needs a GPU. A missing server cannot pass CI."""

import pytest


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail tests that skip, other than `gpu` tests")


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    return _forbid_skip((yield), item)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _forbid_skip((yield), collector)


def _forbid_skip(report, node):
    excused = node.get_closest_marker("gpu") or hasattr(report, "wasxfail")
    if report.skipped and node.config.getoption("--no-skips") and not excused:
        _file, _line, reason = report.longrepr
        report.outcome, report.longrepr = "failed", f"Only `gpu` tests may skip here. {reason}"
    return report
