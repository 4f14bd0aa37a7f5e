import pytest
from msgspec.structs import replace

from gpulens.checkup import _check_scheduler
from gpulens_core.settings import Settings
from support.fake_system import FakeSystem


@pytest.fixture
def doctor(tmp_path):
    agent = replace(FakeSystem(tmp_path).settings, scheduler="kubernetes")
    return lambda host: _check_scheduler(Settings(agent=agent, kubernetes=host.settings), host.name)


def test_the_documented_rights_are_enough(new_host, doctor):
    host = new_host()
    host.run(gpus=0)
    status = doctor(host)
    assert status.state == "ok"
    assert f"pods that the API server has on {host.name}: 1" in status.reason


def test_a_node_with_no_gpu_in_use_still_shows_a_missing_right(new_host, doctor, apiserver):
    pods_only = [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get", "list"]}]
    host = new_host(apiserver.token_with(pods_only))
    host.run(gpus=0)
    status = doctor(host)
    assert status.state == "failed"
    assert "jobs" in status.fix


def test_a_name_that_the_server_does_not_know_is_pointed_out(new_host, doctor):
    status = doctor(new_host())
    assert status.state == "failed"
    assert "agent.node" in status.fix
