import gc
import os
import shutil

import pytest

import soupctl_reconcilers.llm.no_hub_kernels  # noqa: F401  (the tests also use stock peft)
from tests.support.harness import NOT_INSTALLED, Workspace
from tests.support.servers import S3_PASSWORD, S3_USER, Hub, Minio
from tests.support.tiny import write_tiny_model

_FIXTURES = ("adapters", "buckets", "ci", "cluster", "gates", "releases", "servers", "training")
_SETTINGS_OF_THE_USER = (
    *("AWS_", "AZURE_", "GIT_", "GITHUB_", "GOOGLE_", "KUBE", "SBATCH_", "SOUPCTL_SIGNING"),
    *("CI_", "GH_", "GITEA_", "GITLAB_", "SOUPCTL_FORGE"),
)
pytest_plugins = [f"tests.support.fixtures.{name}" for name in _FIXTURES]


def pytest_runtest_setup():
    """Loading a base collects garbage, which is slow if it has all of torch to walk through."""
    gc.collect()
    gc.freeze()


def pytest_terminal_summary(terminalreporter):
    reasons = (str(report.longrepr[2]) for report in terminalreporter.stats.get("skipped", ()))
    if missing := [r.partition(NOT_INSTALLED)[2] for r in reasons if NOT_INSTALLED in r]:
        terminalreporter.write_line(
            f"Skipped {len(missing)} tests for want of {', '.join(sorted(set(missing)))}: "
            "`make test` installs them if it finds micromamba, mamba or conda."
        )


@pytest.fixture(scope="session", autouse=True)
def _isolated(tmp_path_factory):
    """Nothing of the user's is read, and nothing can reach a cloud's metadata address."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(_SETTINGS_OF_THE_USER):
                patch.delenv(name)
        settings = {
            "XDG_CONFIG_HOME": str(tmp_path_factory.mktemp("config")),
            "SOUPCTL_IN_PROCESS": "1",  # So that torch is imported once for the whole suite.
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "AZURE_SKIP_SIGNATURE": "true",
            "AZURE_STORAGE_ENDPOINT": "http://127.0.0.1:9",
            "GOOGLE_SKIP_SIGNATURE": "true",
            "GOOGLE_BASE_URL": "http://127.0.0.1:9",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "KUBECONFIG": os.devnull,
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GIT_CONFIG_NOSYSTEM": "1",
            **{f"GIT_{role}_NAME": "Test" for role in ("AUTHOR", "COMMITTER")},
            **{f"GIT_{role}_EMAIL": "test@example.invalid" for role in ("AUTHOR", "COMMITTER")},
        }
        for name, value in settings.items():
            patch.setenv(name, value)
        yield


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "tiny"
    write_tiny_model(folder)
    return folder


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def workspace(tmp_path):
    """With no manifests."""
    return Workspace(tmp_path / "workspace")


@pytest.fixture
def declared(workspace, tiny_model):
    """With the router's manifests, and nothing built."""
    workspace.declare_router(tiny_model)
    return workspace


@pytest.fixture(scope="session")
def _applied_once(tmp_path_factory, tiny_model):
    workspace = Workspace(tmp_path_factory.mktemp("applied"))
    workspace.declare_router(tiny_model)
    workspace.commit("Declare the router")
    workspace.apply()
    workspace.commit("Release 1.0.0")
    return workspace


@pytest.fixture
def applied(_applied_once, tmp_path):
    """With the router released as 1.0.0, and everything committed."""
    root = tmp_path / "applied"
    return Workspace(
        shutil.copytree(_applied_once.root, root, ignore=shutil.ignore_patterns("cache"))
    )


@pytest.fixture(scope="session")
def _minio_server(tmp_path_factory):
    server = Minio(tmp_path_factory.mktemp("minio"))
    server.start()
    yield server
    server.stop()


@pytest.fixture
def minio(_minio_server, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{_minio_server.address}")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", S3_USER)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", S3_PASSWORD)
    monkeypatch.setenv("AWS_REGION", "us-east-1")
    return _minio_server


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """The Hub's client reads its settings on import, so they are set there too."""
    from huggingface_hub import constants

    server = Hub()
    server.cache = tmp_path / "hub-cache"
    monkeypatch.setenv("HF_ENDPOINT", server.url)
    monkeypatch.setenv("HF_HUB_CACHE", str(server.cache))
    monkeypatch.setattr(constants, "ENDPOINT", server.url)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(server.cache))
    template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    yield server
    server.shutdown()
    server.server_close()
