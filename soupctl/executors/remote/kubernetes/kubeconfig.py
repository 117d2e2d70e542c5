"""Reaches the cluster as kubectl does.

lightkube alone merges no files, knows no `proxy-url` or `tls-server-name`, and runs only the
credential plugins of before Kubernetes 1.22, so those parts are here.
"""

import json
import os
import ssl
import subprocess
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any
from urllib.request import getproxies, proxy_bypass

import httpx2
from lightkube import Client, KubeConfig
from lightkube.config.client_adapter import verify_cluster
from lightkube.config.models import User
from ruamel.yaml import YAML

from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.clients.http import is_loopback

_REMEDY = "set KUBECONFIG, so that `kubectl get jobs` works"
_PATHS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


def connect(namespace: str) -> Client:
    """To kubectl's current context or, failing that, as the pod that this runs in."""
    names = os.environ.get("KUBECONFIG") or "~/.kube/config"
    files = [
        path for name in names.split(os.pathsep) if (path := Path(name).expanduser()).is_file()
    ]
    if not (files or "KUBERNETES_SERVICE_HOST" in os.environ):
        raise SoupError(f"there is no cluster to run on: {names} is no file", _REMEDY)
    try:
        cluster, user = _current(files) if files else ({}, {})
        config = (_config(cluster, user) if files else KubeConfig.from_service_account()).get()
        assert config is not None
        tls = verify_cluster(config.cluster, config.user or User(), config.abs_file)
        tls.verify_flags &= ~ssl.VERIFY_X509_STRICT  # Python 3.13 sets it, and kubectl does not.
        transport = _Transport(config.cluster.server, tls, cluster, user.get("exec"))
        return Client(config, namespace, httpx2.Timeout(30, connect=10), transport=transport)
    except Exception:  # They raise many types, and may quote the file, which holds credentials.
        raise SoupError(f"{names} has no usable current context", _REMEDY) from None


def _current(files: list[Path]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Its cluster and its user. The first file with a name wins, and paths start at that file."""
    documents = {file.absolute(): YAML(typ="safe").load(file) or {} for file in files}

    def named(kind: str, name: str) -> dict[str, Any]:
        for file, document in documents.items():
            for found in (e[kind] for e in document.get(f"{kind}s") or () if e["name"] == name):
                if "/" in (plugin := found.get("exec") or {}).get("command", ""):
                    plugin["command"] = str(file.parent / plugin["command"])
                return {**found, **{k: str(file.parent / found[k]) for k in _PATHS if found.get(k)}}
        return {}

    current = next(filter(None, (each.get("current-context") for each in documents.values())))
    context = named("context", current)
    return named("cluster", context["cluster"]), named("user", context.get("user", ""))


def _config(cluster: dict[str, Any], user: dict[str, Any]) -> KubeConfig:
    oidc = (user.get("auth-provider") or {}).get("config", {}).get("id-token")
    user = user | {"exec": None, "auth-provider": None, "token": user.get("token") or oidc}
    server = cluster["server"]
    return KubeConfig.from_dict(
        {
            "current-context": server,
            "contexts": [{"name": server, "context": {"cluster": server, "user": server}}],
            "clusters": [{"name": server, "cluster": cluster}],
            "users": [{"name": server, "user": user}],
        }
    )


class _Transport(httpx2.HTTPTransport):
    def __init__(
        self,
        server: str,
        tls: ssl.SSLContext,
        cluster: dict[str, Any],
        plugin: dict[str, Any] | None,
    ) -> None:
        url = httpx2.URL(server)
        is_direct = is_loopback(url) or proxy_bypass(url.host)
        proxy = cluster.get("proxy-url") or (None if is_direct else getproxies().get(url.scheme))
        super().__init__(tls, proxy=proxy, limits=httpx2.Limits())
        self._tls, self._cluster, self._plugin = tls, cluster, plugin
        self._login: dict[str, str] | None = None

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        request.extensions["sni_hostname"] = self._cluster.get("tls-server-name")
        if self._plugin and self._login is not None:
            request.headers.update(self._login)
            if (response := super().handle_request(request)).status_code != 401:
                return response
            response.close()
        if self._plugin:
            self._login = self._log_in(self._plugin)
            request.headers.update(self._login)
        return super().handle_request(request)

    def _log_in(self, plugin: dict[str, Any]) -> dict[str, str]:
        """The headers that the credential plugin's answer calls for."""
        spec: dict[str, Any] = {"interactive": False}
        if plugin.get("provideClusterInfo"):
            extensions = {e["name"]: e["extension"] for e in self._cluster.get("extensions") or ()}
            config = extensions.get("client.authentication.k8s.io/exec")
            spec["cluster"] = self._cluster | {"config": config}
        asked = {"apiVersion": plugin.get("apiVersion"), "kind": "ExecCredential", "spec": spec}
        env = os.environ | {each["name"]: each["value"] for each in plugin.get("env") or ()}
        env["KUBERNETES_EXEC_INFO"] = json.dumps(asked)
        command = [plugin["command"], *(plugin.get("args") or ())]
        failed = f"the kubeconfig's credential plugin `{command[0]}`"
        try:
            done = subprocess.run(
                command, env=env, input="", capture_output=True, text=True, timeout=120
            )
            if done.returncode:
                raise SoupError(f"{failed} failed: {done.stderr.strip()[-500:]}", _REMEDY)
            status = json.loads(done.stdout)["status"]
            if status.get("clientCertificateData"):
                with NamedTemporaryFile("w", buffering=1) as pair:
                    print(
                        status["clientCertificateData"],
                        status["clientKeyData"],
                        sep="\n",
                        file=pair,
                    )
                    self._tls.load_cert_chain(pair.name)
        except (ValueError, LookupError, TypeError, AttributeError, ssl.SSLError):
            raise SoupError(f"{failed} gave no credential", _REMEDY) from None
        except subprocess.TimeoutExpired:
            raise SoupError(f"{failed} gave no answer in 120 s", _REMEDY) from None
        except OSError as error:
            remedy = plugin.get("installHint") or "install it"
            raise SoupError(f"{failed} cannot be run: {error.strerror}", remedy) from None
        return {"Authorization": f"Bearer {status['token']}"} if status.get("token") else {}
