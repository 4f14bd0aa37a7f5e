"""The planner's part of docs/limits.md."""

from pathlib import Path

import pytest

from gpulens_core.errors import UserError
from gpulens_planner.pack import reading as lists
from gpulens_planner.pack import trial
from gpulens_planner.plan.outlook import MOST_WAITING
from gpulens_planner.plan.rules import MOST_RULES, read_rules
from gpulens_planner.replay import backfill, planning
from gpulens_planner.replay.amounts import MOST_RESOURCES
from gpulens_planner.replay.entries import resources_of
from gpulens_planner.replay.what_if import WHOLE
from gpulens_planner.workload import cleaning, reading, synthesis

MOST_MODELS = MOST_RESOURCES - len(WHOLE)


def test_the_page_states_the_limits_that_hold():
    page = (Path(__file__).parents[2] / "docs/limits.md").read_text()
    stated = {
        "archive of them": f"{reading.MAX_BYTES >> 20} MiB",
        "its last end": f"{cleaning.LONGEST_S // (365 * 86_400)} years",
        "synthesize` makes": f"{synthesis.MOST_JOBS:,}",
        "held ones apart": f"{MOST_WAITING:,}",
        "#rules)": f"{MOST_RULES} of each",
        "tells apart": MOST_MODELS,
        "(plan-pack.md)": f"{lists.MOST_NODES:,}",
        "on one of them": lists.MOST_NODE_GPUS,
        "in its list": f"{lists.MOST_LISTED_PODS:,}",
        "offers the cluster": f"{trial.MOST_PODS:,}",
        "`--demand`": trial.MOST_DEMAND,
        "`profile`": backfill.DEPTH,
        "`planning`": planning.DEPTH,
    }
    assert [what for what, limit in stated.items() if f"{what} | {limit} |" not in page] == []


@pytest.mark.parametrize(
    ("kind", "keys"), [("reservation", ""), ("limit", "jobs = 1"), ("licence", "count = 1")]
)
def test_rules_of_one_kind(tmp_path, kind, keys):
    def read(count):
        (path := tmp_path / "rules.toml").write_text(
            "".join(f'[[{kind}]]\nname = "{number}"\n{keys}\n' for number in range(count))
        )
        return read_rules(path, None)

    rules = read(MOST_RULES)
    assert len(rules.reservations + rules.limits) == MOST_RULES
    with pytest.raises(UserError, match=f"{MOST_RULES}.*{kind}"):
        read(MOST_RULES + 1)


def test_models_of_gpu_in_a_replay():
    def resources(count):
        return resources_of("gpus", [{"": WHOLE | {f"gpus:{number}": 1 for number in range(count)}}])

    assert len(resources(MOST_MODELS)) == MOST_RESOURCES
    with pytest.raises(UserError, match=f"at most {MOST_MODELS} models"):
        resources(MOST_MODELS + 1)
