"""What the log readers and the agent both know of dcgm-exporter's series. The agent has no Polars."""

import re
from collections.abc import Iterable

from gpulens_producers.logs.fields import key

MAX_GPU_INDEX = 1023
MAX_XID = 999  # above it are DCGM's blanks
# Prometheus labels each series with the pod that it was scraped from, which owns no GPU.
EXPORTER_POD = "dcgm-exporter"

_LABEL = re.compile(r'(?<!\w)(\w+)\s*=\s*"((?:[^"\\]|\\.)*)"')


def parse_labels(text: str) -> dict[str, str]:
    """The labels in Prometheus's `a="b",c="d"`."""
    return {
        name: re.sub(r"\\(.)", lambda escape: escape[1].replace("n", "\n"), value)
        for name, value in _LABEL.findall(text)
    }


def gives_ratios(names: Iterable[str]) -> bool:
    """Only the exporter whose `_RATIO` fields run from 0 to 1 also gives bytes and hertz."""
    return any(key(name).endswith(("_hertz", "fb_used_bytes", "fb_free_bytes")) for name in names)
