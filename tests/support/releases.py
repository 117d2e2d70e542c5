"""What the tests of releases share."""

import base64
import json
import subprocess

from tests.support.harness import cli, program

RELEASE = "release/router"
FIRST = "dist/router/1.0.0"


def contents(folder):
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def predicate(release, name):
    bundle = json.loads((release / f"attestations/{name}.sigstore.json").read_text())
    return json.loads(base64.b64decode(bundle["dsseEnvelope"]["payload"]))["predicate"]


def run(name, *arguments, **options):
    command = [program(name), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, **options)


def succeed(name, *arguments, **options):
    done = run(name, *arguments, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def verify(workspace, location, *options):
    return cli("verify", location, "--key", workspace / "keys/release.pub", "-o", "json", *options)


def problems(result):
    assert (result.code, result.json["verified"]) == (3, False), result.text
    return " ".join(result.json["problems"])


def details(result, key):
    return " ".join(remark["detail"] for remark in result.json[key])
