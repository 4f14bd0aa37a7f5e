"""Settings from a file, the environment and flags."""

import pytest

from gpulens_core.errors import UserError
from gpulens_core.settings import load_settings


def test_flags_beat_variables_which_beat_the_file(tmp_path):
    config = tmp_path / "gpulens.toml"
    config.write_text('cluster = "file"\nstore = "file"\n[detectors.thermal]\nhot_c = 80\nhold_s = 5\n')
    environ = {"GPULENS_CLUSTER": "env", "GPULENS_STORE": "env", "GPULENS_DETECTORS__THERMAL__HOT_C": "85"}
    settings = load_settings(config, {"store": "flag", "cluster": None}, environ)
    assert (settings.cluster, settings.store) == ("env", "flag")
    assert (settings.detectors.thermal.hot_c, settings.detectors.thermal.hold_s) == (85, 5)


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    config = tmp_path / "gpulens.toml"
    config.write_bytes(b'\xef\xbb\xbfcluster = "lab"\r\n')
    assert load_settings(config, environ={}).cluster == "lab"


@pytest.mark.parametrize(
    ("content", "named"),
    [
        (b"[pipeline]\nwindow = 5", "unknown key `window`"),
        (b"[pipeline]\nwindow_s = 0", "pipeline.window_s"),
        (b"[pipeline]\nsilence_s = nan", "pipeline.silence_s"),
        (b"cluster = lab", "not valid TOML"),
        ("cluster = 'lab'".encode("utf-16"), "UTF-8"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(tmp_path, content, named):
    config = tmp_path / "gpulens.toml"
    config.write_bytes(content)
    with pytest.raises(UserError, match=named):
        load_settings(config, environ={})


def test_a_misspelt_variable_is_named():
    with pytest.raises(UserError, match="GPULENS_KAFKA_BOOTSTRAP"):
        load_settings(environ={"GPULENS_KAFKA_BOOTSTRAP": "broker:9092"})


def test_variables_that_kubernetes_sets_for_services_are_not_settings():
    names = ("GPULENS_SERVICE_HOST", "GPULENS_KAFKA_SERVICE_PORT_HTTP", "GPULENS_PORT_8501_TCP_ADDR")
    assert load_settings(environ=dict.fromkeys(names, "x")) == load_settings(environ={})
