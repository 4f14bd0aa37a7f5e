"""A rule over series that nobody serves would cost Prometheus nothing, and prove nothing."""

import json
import re

from detection.rules import PUBLISHED
from scale.exporter import NAMES, pages_of
from scale.promql import rule_group
from support.scrapes import promtool


def test_the_rules_load_and_read_series_that_the_exporter_serves_with_changing_values(tmp_path):
    [pages] = pages_of(gpus=16, nodes_per_target=2)
    first, second = (dict(line.rsplit(" ", 1) for line in p.text.decode().splitlines()) for p in pages[:2])
    assert first.keys() == second.keys()
    assert len(first) == pages[0].values
    assert sum(first[series] != second[series] for series in first) > len(first) / 10
    assert {series.partition("{")[0] for series in first} == set(NAMES)
    group = rule_group(PUBLISHED.values())
    for rule in group["rules"]:
        names = set(re.findall(r"\b(?:(?:gpu|node|container)_\w+|up\b)", rule["expr"]))
        assert names, rule
        assert names <= {*NAMES, "up"}, rule
    (tmp_path / "rules.json").write_text(json.dumps({"groups": [group]}))
    promtool("check", "rules", tmp_path / "rules.json")
