import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from gpulens_core.errors import UserError
from gpulens_core.store.layout import Store


def test_a_store_is_made_once_and_opened_after(tmp_path):
    location = str(tmp_path / "deep" / "store")
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(Store.create, [location] * 8)) == {Store.open(location)}
    assert os.listdir(f"{location}/_gpulens") == ["format.json"]  # noqa: PTH208
    assert Store.open(location).files("features") == []


def test_opening_makes_nothing(tmp_path):
    with pytest.raises(UserError, match="no gpulens store"):
        Store.open(str(tmp_path / "typo"))
    assert not list(tmp_path.iterdir())


def test_a_folder_in_other_use_is_not_taken_over(tmp_path):
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(UserError, match=r"not a gpulens store.*thesis\.tex"):
        Store.create(str(tmp_path))
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


def test_a_fresh_volume_counts_as_empty(tmp_path):
    (tmp_path / "lost+found").mkdir()
    (tmp_path / ".snapshot").mkdir()
    assert Store.create(str(tmp_path)).root == tmp_path


@pytest.mark.parametrize("below", ["", "store"])
def test_a_file_is_no_store(tmp_path, below):
    (tmp_path / "file").write_text("kept")
    with pytest.raises(UserError, match="Cannot make a store"):
        Store.create(str(tmp_path / "file" / below))
    assert (tmp_path / "file").read_text() == "kept"


def test_a_path_that_readers_could_not_open_is_refused(tmp_path):
    with pytest.raises(UserError, match="not UTF-8"):
        Store.create(f"{tmp_path}/s\udcff")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("opener", [Store.create, Store.open])
def test_a_url_is_refused_without_showing_its_secrets(tmp_path, monkeypatch, opener):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match="s3:// URL") as refusal:
        opener("s3://key:secret@bucket/store")
    assert "secret" not in str(refusal.value)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("opener", [Store.create, Store.open])
@pytest.mark.parametrize(
    ("content", "message"), [(json.dumps({"format": 3, "more": 1}), "format 3.*Upgrade"), ("", "damaged")]
)
def test_a_format_that_cannot_be_read_is_refused(tmp_path, opener, content, message):
    Store.create(str(tmp_path))
    (tmp_path / "_gpulens/format.json").write_text(content)
    with pytest.raises(UserError, match=message):
        opener(str(tmp_path))


def test_a_streams_partition_count_is_fixed(tmp_path):
    store = Store.create(str(tmp_path))
    lanes = store.partition_lanes("samples", "one", 4)
    assert store.partition_lanes("samples", "one", 4) == lanes
    with pytest.raises(UserError, match="has 6 partitions, but had 4"):
        store.partition_lanes("samples", "one", 6)
    assert len({*lanes, *store.partition_lanes("samples", "made anew", 6)}) == 10


def test_the_write_check_leaves_no_file_and_names_a_failure(tmp_path):
    store = Store.create(str(tmp_path))
    store.check_writable()
    (tmp_path / "_gpulens/staging").rmdir()
    (tmp_path / "_gpulens/staging").touch()
    with pytest.raises(UserError, match="Cannot write to the store"):
        store.check_writable(allow_full=True)


def test_opening_a_store_needs_no_polars(tmp_path):
    code = (
        "import sys; from gpulens_core.store.layout import Store; store = Store.create(sys.argv[1]);"
        "store.check_writable(); store.files('events'); assert not {'polars', 'pyarrow'} & {*sys.modules}"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path], check=True)
