import json
import secrets
import shutil
from dataclasses import dataclass

import pytest

from tests.harness import Workspace
from tests.releases.channels import release_anew
from tests.releases.doubles import hub, registry, sigstore
from tests.releases.reading import RELEASE


@pytest.fixture(autouse=True)
def _no_identity(tmp_path, monkeypatch):
    """No login of the user's is found, and no cloud is asked for one."""
    for name in ("SIGSTORE_ID_TOKEN", "COSIGN_PASSWORD", "GITLAB_CI", "BUILDKITE", "CIRCLECI"):
        monkeypatch.delenv(name, raising=False)
    for name in ("DOCKER_CONFIG", "XDG_CACHE_HOME", "XDG_DATA_HOME", "TUF_ROOT"):
        monkeypatch.setenv(name, str(tmp_path / name))
    monkeypatch.setattr("id._internal.oidc.ambient.detect_gcp", lambda audience: None)


@pytest.fixture(scope="session")
def _crane():
    with registry.crane() as host:
        yield host


@pytest.fixture
def front(_crane):
    """Its `destination` is a path of its own in the registry."""
    with registry.Front(_crane) as server:
        server.repository = f"{server.host}/team-{secrets.token_hex(4)}/router"
        server.destination = f"oci://{server.repository.removesuffix('/router')}"
        yield server


@pytest.fixture
def docker_config(tmp_path):
    def write(config):
        (tmp_path / "DOCKER_CONFIG").mkdir(exist_ok=True)
        (tmp_path / "DOCKER_CONFIG/config.json").write_text(json.dumps(config))

    return write


@pytest.fixture
def writable_hub(tmp_path, monkeypatch):
    from huggingface_hub import constants

    with hub.WritableHub() as server:
        monkeypatch.setenv("HF_TOKEN", hub.TOKEN)
        for name, value in {
            "ENDPOINT": server.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "hub-cache"),
            "HF_TOKEN_PATH": str(tmp_path / "no-token"),
            "HF_HUB_DISABLE_XET": True,
        }.items():
            monkeypatch.setattr(constants, name, value)
        yield server


@pytest.fixture
def instance(monkeypatch):
    """A private Sigstore, and a CI job that has an identity there."""
    with sigstore.Sigstore() as server:
        monkeypatch.setenv("GITHUB_ACTIONS", "true")
        monkeypatch.setenv("ACTIONS_ID_TOKEN_REQUEST_URL", f"{server.url}/ci-token")
        monkeypatch.setenv("ACTIONS_ID_TOKEN_REQUEST_TOKEN", sigstore.REQUEST_TOKEN)
        yield server


@pytest.fixture
def keyless(applied, instance):
    """With version 2 still to be signed, by the CI job."""
    applied.write("keys/trust.json", json.dumps(instance.trust_config))
    signer = {
        "identity": sigstore.WORKFLOW,
        "issuer": instance.url,
        "trustConfig": "keys/trust.json",
    }
    applied.edit(RELEASE, {"version": "2", "sign": {"keyless": signer}})
    return applied


@dataclass
class Remote:
    destination: str
    current: str
    separator: str

    def at(self, version):
        return f"{self.current}{self.separator}{version}"


@pytest.fixture(params=["oci", "s3", "hf"])
def remote(request):
    if request.param == "oci":
        destination, separator = request.getfixturevalue("front").destination, ":"
    elif request.param == "s3":
        destination, separator = request.getfixturevalue("minio").new_bucket() + "/adapters", "/"
    else:
        request.getfixturevalue("writable_hub")
        destination, separator = "hf://acme", "@"
    return Remote(destination, f"{destination}/router", separator)


@pytest.fixture(scope="session")
def _staged_once(_applied_once, tmp_path_factory):
    workspace = Workspace(shutil.copytree(_applied_once.root, tmp_path_factory.mktemp("c") / "w"))
    workspace.declare("channel/staging", {"follow": ["router"]})
    workspace.declare(
        "channel/prod", {"versions": {"router": "1.0.0"}, "after": {"channel": "staging"}}
    )
    workspace.apply()
    release_anew(workspace, "1.1.0")
    workspace.apply()
    workspace.commit("Release 1.1.0")
    return workspace


@pytest.fixture
def staged(_staged_once, tmp_path):
    """With 1.1.0 in staging and 1.0.0 in prod."""
    ignored = shutil.ignore_patterns("cache")
    return Workspace(shutil.copytree(_staged_once.root, tmp_path / "staged", ignore=ignored))
