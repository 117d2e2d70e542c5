import pytest

from tests.cluster.control_plane import Cluster
from tests.cluster.kubelet import Kubelet


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """With no node, until a test asks for `kubelet`."""
    cluster = Cluster(tmp_path_factory.mktemp("cluster"))
    try:
        cluster.start()
        yield cluster
    finally:
        cluster.stop()


@pytest.fixture(scope="session")
def kubelet(cluster, tmp_path_factory):
    kubelet = Kubelet(cluster, tmp_path_factory.mktemp("pods"))
    kubelet.start()
    yield kubelet
    kubelet.stop()
