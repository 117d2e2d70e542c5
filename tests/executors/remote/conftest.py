import os

import pytest

from tests.executors.remote.fleet import Fleet
from tests.executors.remote.sites import IS_REAL_SLURM, OnSkyPilot, OnSlurm
from tests.support.batch.sky import Sky
from tests.support.batch.slurm import Slurm


@pytest.fixture
def on_kubernetes(tmp_path, kubelet, minio, tiny_model, monkeypatch):
    fleet = Fleet(tmp_path / "fleet", kubelet, minio)
    fleet.declare_router(tiny_model)
    monkeypatch.setenv("KUBECONFIG", str(fleet.kubeconfig))
    monkeypatch.setenv("SOUPCTL_LEASE_SECONDS", "3")
    return fleet


@pytest.fixture
def on_slurm(tmp_path, tiny_model, monkeypatch):
    """Its folders have names that a shell or sbatch would not take as they are."""
    site = OnSlurm(tmp_path / "a $(touch x) 'b' %j")
    site.declare_router(tiny_model)
    monkeypatch.setenv("XDG_STATE_HOME", str(site / ".soupctl/state"))
    with Slurm(tmp_path / "slurm") as site.stand_in:
        if not IS_REAL_SLURM:
            monkeypatch.setenv("PATH", str(site.stand_in.programs), prepend=os.pathsep)
        yield site


@pytest.fixture
def on_skypilot(tmp_path, minio, tiny_model, monkeypatch):
    with Sky(tmp_path / "sky") as sky:
        site = OnSkyPilot(tmp_path / "rented", sky, minio.new_bucket())
        site.declare_router(tiny_model)
        monkeypatch.setenv("PATH", str(sky.programs), prepend=os.pathsep)
        monkeypatch.setenv("SOUPCTL_LEASE_SECONDS", "3")
        yield site


@pytest.fixture(params=["kubernetes", "slurm", "skypilot"])
def site(request):
    return request.getfixturevalue(f"on_{request.param}")
