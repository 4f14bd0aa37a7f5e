import pytest

from gpulens_pipeline.analyze.renames import note_unused_renames
from gpulens_producers.logs.options import ReadOptions
from gpulens_producers.logs.source import Source
from support.logs import HEADER, analyze, smi_rows, text


@pytest.mark.parametrize(
    ("content", "old", "is_there"),
    [
        ("time;GPU Temp (C)\n1;50", "gpu_temp", True),
        ("# gpu  pwr gtemp\n 0 50 60", "gtemp", True),
        ('my_util{slurm_id="7"} 50', "my_util", True),
        ('my_util{slurm_id="7"} 50', "slurm_id", True),
        ('{"metric": {"__name__": "my_util"}}', "my_util", True),
        ("time,temperature.gpu\n1,50", "temp", False),
        ("time,temperature.gpu\n1,50", "temperature", False),
    ],
)
def test_a_name_counts_if_any_file_has_it(tmp_path, content, old, is_there):
    sources = [Source(name, tmp_path / name, name) for name in ("without", "with")]
    for source, written in zip(sources, ("index\n0", content), strict=True):
        source.path.write_text(written)
    note_unused_renames([old], sources)
    assert [bool(source.notes.notices) for source in sources] == [not is_there] * 2


def test_analyze_tells_of_a_misspelt_column(tmp_path):
    (tmp_path / "log.csv").write_text(text(HEADER, *smi_rows(3)))
    reading = ReadOptions(renames={"name": "", "powr.draw": ""})
    (source,) = analyze(tmp_path / "log.csv", reading=reading).sources
    (notice,) = [notice for notice in source.notes.notices if "--rename" in notice]
    assert "'powr.draw'" in notice
