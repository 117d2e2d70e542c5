"""A keyless signer with no trust config, whose instance announces its keys on loopback."""

import pytest
from securesystemslib.signer import CryptoSigner

from soupctl_reconcilers.releases.signing import trust
from tests.support.doubles.sigstore import WORKFLOW, Sigstore
from tests.support.doubles.tuf import Repository
from tests.support.harness import cli
from tests.support.releases import RELEASE


@pytest.fixture
def repository(instance, tmp_path, monkeypatch):
    with Repository() as server:
        server.announce(instance.trust_config)
        (tmp_path / "root.json").write_bytes(server.root)
        monkeypatch.setenv(trust.MIRROR, server.url)
        monkeypatch.setenv(trust.ROOT, str(tmp_path / "root.json"))
        yield server


@pytest.fixture
def verify(keyless, instance, repository):
    """Each call is like a new process."""
    keyless.edit(RELEASE, {"sign.keyless.trustConfig": None})
    keyless.apply()

    def run():
        trust._refreshed.cache_clear()
        signer = ("--identity", WORKFLOW, "--issuer", instance.url)
        return cli("verify", keyless / "dist/router/2", *signer)

    return run


def test_keys_are_refreshed_unless_offline(verify, instance, repository, monkeypatch):
    assert verify().code == 0
    with Sigstore() as successor:
        repository.announce(successor.trust_config)
    assert verify().code == 3

    repository.announce(instance.trust_config)
    repository.requests = []
    monkeypatch.setenv(trust.OFFLINE, "1")
    assert (verify().code, repository.requests) == (3, [])
    monkeypatch.delenv(trust.OFFLINE)
    assert verify().code == 0


def test_a_repository_that_is_away_is_a_warning_and_one_that_lies_is_an_error(
    verify, instance, repository, caplog
):
    repository.failing = ".*"
    result = verify()
    assert (result.code, "could not be refreshed" in result.err + caplog.text) == (0, True)

    repository.failing, repository.signer = None, CryptoSigner.generate_ecdsa()
    repository.announce(instance.trust_config)
    result = verify()
    assert (result.code, "trust root" in result.err) == (1, True)


def test_a_home_that_cannot_be_written_to_is_no_obstacle(verify, tmp_path, monkeypatch):
    (tmp_path / "file").touch()  # Unlike a folder's mode, this stops root too.
    for name in ("XDG_CACHE_HOME", "XDG_DATA_HOME"):
        monkeypatch.setenv(name, str(tmp_path / "file/home"))
        assert verify().code == 0

    monkeypatch.setenv(trust.OFFLINE, "1")
    for name in (trust.MIRROR, trust.ROOT):
        monkeypatch.delenv(name)
    assert "model.sig was not signed by" in verify().text  # By the root that the client ships.
