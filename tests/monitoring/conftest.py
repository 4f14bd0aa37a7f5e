import pytest

from gpulens_core.monitoring import serve
from gpulens_core.settings.monitoring import MonitoringSettings
from support.broker import free_port


@pytest.fixture(scope="module")
def port():
    """Serves this process's own metrics. Other tests have counted too, so compare with what was before."""
    with serve(MonitoringSettings(number := free_port())):
        yield number
