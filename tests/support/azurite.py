"""Microsoft's emulator of Azure Blob Storage."""

import base64
import hmac
import os
import re
import subprocess
from email.utils import formatdate
from itertools import count

import httpx2

from tests.support.harness import program

ACCOUNT, KEY = "tester", base64.b64encode(b"planted-azure-key").decode()
_VERSION = "2023-11-03"


class Azurite:
    def __init__(self):
        options = ("--blobPort", "0", "--inMemoryPersistence", "--disableTelemetry", "--silent")
        self.process = subprocess.Popen(
            [program("azurite-blob"), "--blobHost", "127.0.0.1", *options],
            env=os.environ | {"AZURITE_ACCOUNTS": f"{ACCOUNT}:{KEY}"},
            stdout=subprocess.PIPE,
            text=True,
        )
        listening = (re.search(r"listens on (\S+)", line) for line in self.process.stdout)
        self.endpoint = f"{next(filter(None, listening))[1]}/{ACCOUNT}"
        self._containers = count(1)

    def stop(self):
        self.process.kill()
        self.process.communicate()

    def new_bucket(self):
        name = f"container-{next(self._containers)}"
        headers = {"x-ms-date": formatdate(usegmt=True), "x-ms-version": _VERSION}
        lines = ["PUT", *[""] * 11, *(f"{key}:{value}" for key, value in headers.items())]
        signed = "\n".join([*lines, f"/{ACCOUNT}/{ACCOUNT}/{name}", "restype:container"])
        signature = base64.b64encode(hmac.digest(base64.b64decode(KEY), signed.encode(), "sha256"))
        headers["Authorization"] = f"SharedKey {ACCOUNT}:{signature.decode()}"
        url = f"{self.endpoint}/{name}?restype=container"
        httpx2.put(url, headers=headers, trust_env=False).raise_for_status()
        return f"az://{name}"
