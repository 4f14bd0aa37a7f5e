import random

import pytest

from support.fake_system import FakeSystem
from support.slurm import Slurm


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Slurm's GPUs 0 to 3 are /dev/nvidia2, 0, 1 and 3."""
    folder = tmp_path_factory.mktemp("cluster")
    with Slurm(folder, minors=[2, 0, 1, 3], absent_nodes=["n2", "n3"], shards_per_gpu=2) as running:
        yield running


@pytest.fixture
def slurm(cluster):
    yield cluster
    cluster.cancel_all()


@pytest.fixture
def fake(tmp_path):
    random.seed(7)
    return FakeSystem(tmp_path)
