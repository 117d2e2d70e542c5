"""What the tests of channels share."""

from tests.support.releases import RELEASE, verify

STAGING, PROD = "channel/staging/router", "channel/prod/router"
POINTER = "dist/router/_channels/prod.sigstore.json"


def release_anew(workspace, version, steps=4):
    workspace.edit("adapter/router", {"train.maxSteps": steps})
    workspace.edit(RELEASE, {"version": version})


def pin(workspace, version):
    workspace.edit("channel/prod", {"versions.router": version})


def pull(workspace, *options, channel="prod", at=None):
    return verify(workspace, at or workspace / "dist/router", "--channel", channel, *options)


def held(workspace, channel="prod", at=None):
    found = pull(workspace, channel=channel, at=at)
    assert found.code == 0, found.text
    return found.json["version"]
