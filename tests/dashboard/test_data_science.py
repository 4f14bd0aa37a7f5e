"""Every example of docs/data-science.md, on the demo's simulated store."""

import re

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from support.manual import examples, page

PAGE = "data-science.md"
SET_UPS, PYTHON = examples(PAGE, "python")[:3], examples(PAGE, "python")[3:]
QUESTIONS = list(zip(examples(PAGE, "sql"), PYTHON[0::2], PYTHON[1::2], strict=True))


@pytest.fixture(scope="module")
def sessions(demo_store, tmp_path_factory):
    folder = tmp_path_factory.mktemp("notebook")
    (folder / "gpulens-store").symlink_to(demo_store.root)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        names = [{}, {}, {}]
        for code, session in zip(SET_UPS, names, strict=True):
            exec(code, session)
        yield names


def test_ten_questions_are_answered_without_gpulens():
    assert len(re.findall(r"^### .*\?$", page(PAGE), re.MULTILINE)) == len(QUESTIONS) == 10
    assert not re.search(r"(import|from) gpulens", "".join(SET_UPS + PYTHON))


@pytest.mark.parametrize(("sql", "polars", "pandas"), QUESTIONS, ids=range(1, len(QUESTIONS) + 1))
def test_the_three_agree(sessions, sql, polars, pandas):
    expected = sessions[0]["db"].sql(sql).pl()
    assert expected.height
    assert all(column.count() for column in expected)
    for code, session in zip((polars, pandas), map(dict, sessions[1:]), strict=True):
        exec(code, session)
        assert_frame_equal(pl.DataFrame(session["answer"]), expected, check_dtypes=False)
