"""DCGM's data as a scrape, as Prometheus's JSON and as long CSV."""

import json
from datetime import timedelta
from pathlib import Path

import pytest

from gpulens_core.errors import UserError
from gpulens_producers.logs import prometheus_json, source
from support.logs import MIB, START, analyze, read, text

EPOCH = int(START.timestamp())


def _labels(gpu: int = 0, **more: str) -> dict[str, str]:
    return {"gpu": str(gpu), "UUID": f"GPU-{gpu}", "Hostname": "dgx1", "job": "dcgm", **more}


def line(name: str, value: object, gpu: int = 0, **more: str) -> str:
    labels = ",".join(f"{key}={json.dumps(each)}" for key, each in _labels(gpu, **more).items())
    return f"DCGM_FI_{name}{{{labels}}} {value}"


def answer(name: str, *values: object, gpu: int = 0) -> str:
    points = [[EPOCH + 15 * n, str(value)] for n, value in enumerate(values)]
    series = {"metric": {"__name__": f"DCGM_FI_{name}", **_labels(gpu)}, "values": points}
    return json.dumps({"status": "success", "data": {"resultType": "matrix", "result": [series]}}, indent=1)


def test_scrape() -> None:
    lines = [line("DEV_FB_USED", 512), line("PROF_SM_ACTIVE", 0.25), line("DEV_ENC_UTIL", 0), "go_threads 9"]
    log = read(text("# HELP DCGM_FI_DEV_FB_USED Memory.", *lines, "DCGM_FI_DEV_GPU_TEMP{gpu="))
    assert log.samples.select("node", "gpu_uuid", "job", "memory_used_bytes", "sm_active_pct").rows() == [
        ("dgx1", "GPU-0", None, 512 * MIB, 25)
    ]
    assert (log.notes.ignored, log.rejected) == ({"DCGM_FI_DEV_ENC_UTIL", "go_threads"}, 1)


@pytest.mark.parametrize("chunk_bytes", [150, 2**20])
def test_appended_scrapes(chunk_bytes: int, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(source, "CHUNK_BYTES", chunk_bytes)
    scrapes = [
        text(line("DEV_GPU_UTIL", 10), line("DEV_GPU_UTIL", 11, 1)),
        text(line("DEV_GPU_UTIL", 20, pod="a"), line("DEV_GPU_UTIL", 21, 1), line("DEV_GPU_TEMP", 60, 1)),
    ]
    for log in (read("".join(scrapes), interval_s=30), read(*scrapes, interval_s=30)):
        assert (log("utilization_pct"), log("temperature_c")) == ([10, 11, 20, 21], [None, None, None, 60])
        assert log("ts")[2] - log("ts")[1] == timedelta(seconds=30)


def test_scrape_with_timestamps() -> None:
    assert read(text(line("DEV_GPU_UTIL", f"5 {EPOCH}000")))("ts") == [START]


def test_cut_scrape() -> None:
    assert read(text(line("DEV_GPU_UTIL", 100)) + line("DEV_GPU_UTIL", 10, 1))("utilization_pct") == [
        100,
        None,
    ]


@pytest.mark.parametrize(
    ("labels", "owner"),
    [
        ({"pod": 'a"b} 7\\', "namespace": "ml"}, ('a"b} 7\\', "ml")),
        ({"pod": "x", "namespace": "mon", "exported_pod": "b", "exported_namespace": "ml"}, ("b", "ml")),
        ({"pod": "nvidia-dcgm-exporter-x2", "namespace": "mon"}, (None, None)),
        ({"pod": "", "hpc_job": "4711"}, ("4711", None)),
    ],
)
def test_owner(labels: dict[str, str], owner: tuple[str, str]) -> None:
    assert read(text(line("DEV_GPU_UTIL", 5, **labels))).samples.select("job", "namespace").rows() == [owner]


def test_series_that_repeat_for_each_job_are_one_sample() -> None:
    log = read(text(*(line("DEV_POWER_USAGE", 300, hpc_job=job) for job in "bac")))
    assert log.samples.select("power_w", "job", "other_jobs", "tenant_count").rows() == [(300, "a", "b,c", 3)]


def test_mig_slices_are_not_idle_and_are_one_gpu(tmp_path: Path) -> None:
    values = (("DEV_GPU_UTIL", 0), ("PROF_GR_ENGINE_ACTIVE", 0.8))
    (path := tmp_path / "mig.prom").write_text(
        text(*(line(*pair, GPU_I_ID=n) for pair in values for n in "78"))
    )
    analysis = analyze(path)
    assert analysis.gpus.select("gpu_uuid", "utilization_pct", "busy_pct").rows() == [
        *[("MIG-GPU-0/7", None, 80), ("MIG-GPU-0/8", None, 80)]
    ]
    assert analysis.gpu_count == 1


def test_ratio_or_percent() -> None:
    name = "DEV_GPU_UTIL_RATIO"
    assert read(answer(name, 1, 0.5))("utilization_pct") == [100, 50]
    assert read(answer(name, 1, 50))("utilization_pct") == [1, 50]
    with_hertz = read(answer(name, 1), answer("DEV_SM_CLOCK_HERTZ", 1.41e9))
    assert (with_hertz("utilization_pct"), with_hertz("sm_clock_mhz")) == ([100], [1410])
    with pytest.raises(UserError, match="--rename"):
        read(answer(name, 1, 0))
    renames = {f"DCGM_FI_{name}": "utilization_pct [ratio]"}
    assert read(answer(name, 1, 0), renames=renames)("utilization_pct") == [100, 0]


def test_an_answer_for_each_metric() -> None:
    answers = [answer("DEV_GPU_UTIL", 90, "NaN"), answer("DEV_GPU_TEMP", 60, 61)]
    for log in (read(*answers), read("\n".join(answers)), read(f"[{','.join(answers)}]")):
        assert (log("utilization_pct"), log("temperature_c")) == ([90, None], [60, 61])
        assert log("ts") == [START, START + timedelta(seconds=15)]


def test_instant_query_without_a_name() -> None:
    series = {"metric": {"gpu": "3", "instance": "dgx2:9400"}, "value": [EPOCH, "7"]}
    instant = json.dumps({"data": {"result": [series]}})
    with pytest.raises(UserError, match="--columns"):
        read(instant)
    log = read(instant, columns=("DCGM_FI_DEV_GPU_UTIL",))
    assert log.samples.select("node", "gpu", "utilization_pct").rows() == [("dgx2", 3, 7)]


def test_json_that_cannot_be_read(monkeypatch: pytest.MonkeyPatch) -> None:
    with pytest.raises(UserError, match="not a whole answer"):
        read(answer("DEV_GPU_UTIL", 1, 2)[:-20])
    with pytest.raises(UserError, match="nothing around it"):
        read(text("```json", answer("DEV_GPU_UTIL", 1, 2), "```"))
    with pytest.raises(UserError, match="too many samples"):
        read('{"status": "error", "error": "too many samples"}')
    monkeypatch.setattr(prometheus_json, "MAX_JSON_BYTES", 100)
    with pytest.raises(UserError, match="shorter range"):
        read(answer("DEV_GPU_UTIL", 1, 2))


def test_long_csv_gathers_a_reading_that_took_seconds() -> None:
    rows = [
        f'{EPOCH + start + late},DCGM_FI_DEV_{name},{value},"gpu=""2"",Hostname=""dgx1"""'
        for name, late, value in (("GPU_UTIL", 0, 90), ("GPU_TEMP", 3, 60))
        for start in (0, 30)
    ]
    log = read(text("timestamp,metric_name,value,labels_raw", *rows))
    assert (
        log.samples.select("node", "gpu", "utilization_pct", "temperature_c").rows()
        == [("dgx1", 2, 90, 60)] * 2
    )


def test_blanks_are_counted_and_left_out(tmp_path: Path) -> None:
    (path := tmp_path / "t.json").write_text(answer("DEV_GPU_TEMP", 60, 9223372036854776000, 345, 61))
    analysis = analyze(path)
    assert (analysis.invalid, analysis.rows, analysis.rejected) == ({"temperature_c": 2}, 4, 0)
    assert analysis.gpus["temperature_c"].to_list() == [61]


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ('{"a":' + "[" * 100_000, "not a whole answer"),
        ('[{"metric":{},"values":[]}]', "it has no data.result"),
        ('{"status":"success","data":{"resultType":"matrix","result":[]}}', "found no series"),
    ],
    ids=["deep", "other", "empty"],
)
def test_json_with_no_samples_names_the_cause(document: str, cause: str) -> None:
    with pytest.raises(UserError, match=cause):
        read(document)
