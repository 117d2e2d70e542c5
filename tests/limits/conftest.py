from tests.releases.conftest import _crane, front, remote, writable_hub  # noqa: F401
