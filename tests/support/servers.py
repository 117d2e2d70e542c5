"""Servers on loopback: a real MinIO, and a double of the Hub's read API."""

import hashlib
import json
import os
import re
import socket
import subprocess
import threading
import time
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from tests.support.harness import program

S3_USER, S3_PASSWORD = "tester", "planted-s3-password"


class Minio:
    def __init__(self, folder):
        self.folder = folder
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.address = f"127.0.0.1:{probe.getsockname()[1]}"
        self._buckets = 0

    def start(self):
        settings = {
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
            "MINIO_ROOT_USER": S3_USER,
            "MINIO_ROOT_PASSWORD": S3_PASSWORD,
        }
        self.process = subprocess.Popen(
            [
                program("minio"),
                "server",
                self.folder / "data",
                "--address",
                self.address,
                "--certs-dir",
                self.folder / "certs",
            ],
            env=os.environ | settings,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        for _ in range(600):
            try:
                urllib.request.urlopen(f"http://{self.address}/minio/health/cluster").close()
                return
            except OSError:
                time.sleep(0.05)
        raise AssertionError("MinIO did not start")

    def stop(self):
        self.process.kill()
        self.process.wait()

    def new_bucket(self, *, public=False):
        """The URL of an empty bucket."""
        self._buckets += 1
        name = f"bucket-{self._buckets}"
        self._put(name)
        if public:
            everything = [f"arn:aws:s3:::{name}", f"arn:aws:s3:::{name}/*"]
            rule = {"Effect": "Allow", "Principal": "*", "Action": "s3:*", "Resource": everything}
            policy = {"Version": "2012-10-17", "Statement": [rule]}
            self._put(f"{name}?policy=", "--data", json.dumps(policy))
        return f"s3://{name}"

    def _put(self, target, *more):
        request = ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", f"{S3_USER}:{S3_PASSWORD}"]
        request += ["--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD", "--request", "PUT", *more]
        url = f"http://{self.address}/{target}"
        subprocess.run(
            [program("curl"), "--fail", "--silent", "--retry", "5", *request, url], check=True
        )


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _HubHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.commits, self.branches, self.downloads = {}, {}, []
        self.refuses_downloads = False
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def push(self, repository, files, branch="main"):
        """To `OWNER/NAME` or `datasets/OWNER/NAME`, from a folder or from bytes by name."""
        if not isinstance(files, dict):
            files = {path.name: path.read_bytes() for path in files.iterdir()}
        commit = hashlib.sha1(repr(sorted(files.items())).encode()).hexdigest()
        self.commits[repository, commit], self.branches[repository, branch] = files, commit
        return commit


class _HubHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        info = re.fullmatch(r"/api/(?:models/)?(.+?)/revision/(.+)", path)
        asked = info or re.fullmatch(r"/(.+?)/resolve/([^/]+)/(.+)", path)
        if not (asked and any(name == asked[1] for name, _ in self.server.commits)):
            return self._reply(404, b"", {"X-Error-Code": "RepoNotFound"})
        commit = self.server.branches.get((asked[1], asked[2]), asked[2])
        if (files := self.server.commits.get((asked[1], commit))) is None:
            return self._reply(404, b"", {"X-Error-Code": "RevisionNotFound"})
        if info:
            siblings = [_sibling(name, data) for name, data in files.items()]
            body = {"id": asked[1].removeprefix("datasets/"), "sha": commit, "siblings": siblings}
            return self._reply(200, json.dumps(body).encode())
        if self.server.refuses_downloads or asked[3] not in files:
            return self._reply(404, b"", {"X-Error-Code": "EntryNotFound"})
        if self.command == "GET":
            self.server.downloads.append(asked[3])
        tag = hashlib.sha256(files[asked[3]]).hexdigest()
        return self._reply(200, files[asked[3]], {"X-Repo-Commit": commit, "ETag": f'"{tag}"'})

    do_HEAD = do_GET  # noqa: N815

    def _reply(self, status, body, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


def _sibling(name, data):
    large = {"sha256": hashlib.sha256(data).hexdigest(), "size": len(data), "pointerSize": 130}
    return {
        "rfilename": name,
        "size": len(data),
        **({"lfs": large} if name.endswith(".safetensors") else {}),
    }
