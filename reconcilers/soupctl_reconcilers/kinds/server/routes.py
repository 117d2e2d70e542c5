"""One release's weights in a gateway's file. All else in that file stays as it was written."""

import io
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.scalarstring import SingleQuotedScalarString

from soupctl_crds.diagnostics import SoupError
from soupctl_crds.server import Routes
from soupctl_reconcilers.disk import bounded
from soupctl_reconcilers.disk.files import write_atomically
from soupctl_reconcilers.kinds.server.deployment import Deployment, versioned
from soupctl_reconcilers.outputs import Seal
from soupctl_reconcilers.outputs.server import ServerOutputs
from soupctl_reconcilers.records.logs import at_path
from soupctl_reconcilers.responders.served import fields as request_fields

_MOST_BYTES = 4 << 20
_NO_TEXT_IN_1_1 = re.compile(r"y|n|yes|no|on|off|[-+.\d][\w:.+-]*", re.IGNORECASE)


class RouteFile:
    def __init__(self, routes: Routes, server: str, deployment: Deployment) -> None:
        self._routes, self._server, self._deployment = routes, server, deployment
        self.name = routes.path
        self._path: Path = deployment.context.root / routes.path
        self._rewrite = f"{server}-{deployment.name}".lower().replace("_", "-")

    def says(self, served: ServerOutputs) -> bool:
        return list(filter(self._is_own, self._read()[1])) == self._entries(served)

    def write(self, served: ServerOutputs) -> None:
        with FileLock(self._deployment.context.cache.folder / "locks" / "routes"):
            if self.says(served):
                return
            (documents, entries), text = self._read(), io.BytesIO()
            own = [at for at, entry in enumerate(entries) if self._is_own(entry)]
            for at in reversed(own):
                del entries[at]
            for at, entry in enumerate(self._entries(served), own[0] if own else len(entries)):
                entries.insert(at, _quoted(entry))
            _yaml().dump_all(documents, text)
            write_atomically(self._path, text.getvalue())

    def _read(self) -> tuple[list[Any], list[Any]]:
        """The file's documents, and the list among them that holds the entries."""
        with suppress(YAMLError, AttributeError, TypeError, ValueError, RecursionError):
            text = bounded.read_bytes(self._path, _MOST_BYTES) if self._path.exists() else b""
            documents = [each for each in _yaml().load_all(text) if each is not None]
            if self._routes.type != "litellm":
                return documents, documents
            documents = documents or [{}]
            documents[0]["model_list"] = entries = documents[0].get("model_list") or []
            if isinstance(entries, list):
                return documents, entries
        message = f"{self.name} is not the YAML of {self._routes.type}"
        raise SoupError(message, "mend it, or remove it")

    def _is_own(self, entry: Any) -> bool:
        if self._routes.type == "litellm":
            return bool(
                at_path(entry, "model_info.soupctl") == f"{self._server}/{self._deployment.name}"
            )
        return bool(at_path(entry, "metadata.name") == self._rewrite)

    def _entries(self, served: ServerOutputs) -> list[Any]:
        name, replicas = self._deployment.name, self._deployment.replicas
        variable, arms = (
            self._deployment.directory.spec.api_key_env,
            {a: w for a, w in _arms(served).items() if w},
        )
        seals = {versioned(each): each for each in (served.seal, served.canary) if each}
        if self._routes.type == "litellm":
            return [
                {
                    "model_name": name,
                    "litellm_params": {
                        "model": f"openai/{self._deployment.model(replica, arm)}",
                        "api_base": f"{replica.url}/v1",
                        "api_key": f"os.environ/{variable}" if variable else "none",
                        "weight": weight,
                        **self._decoding(seals[arm]),
                    },
                    "model_info": {"soupctl": f"{self._server}/{name}"},
                }
                for arm, weight in arms.items()
                for replica in replicas
            ]
        rule = {
            "matches": [{"model": {"type": "Exact", "value": name}}],
            "targets": [
                {"modelRewrite": self._deployment.model(replicas[0], a), "weight": w}
                for a, w in arms.items()
            ],
        }
        rewrite = {
            "apiVersion": "llm-d.ai/v1alpha2",
            "kind": "InferenceModelRewrite",
            "metadata": {"name": self._rewrite},
            "spec": {
                "poolRef": {
                    "group": "inference.networking.k8s.io",
                    "name": self._routes.pool or self._server,
                },
                "rules": [rule],
            },
        }
        return [rewrite] if arms else []

    def _decoding(self, seal: Seal) -> dict[str, Any]:
        directory = self._deployment.directory
        fields = request_fields(directory.spec.type, directory.serving(seal))
        return {"extra_body": fields} if fields else {}


def _yaml() -> YAML:
    yaml = YAML()
    yaml.preserve_quotes = True
    return yaml


def _quoted(value: Any) -> Any:
    """Gateways read YAML 1.1, in which a bare `no` is false and `1_0` is ten."""
    if isinstance(value, dict):
        return {_quoted(key): _quoted(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_quoted, value))
    is_ambiguous = isinstance(value, str) and _NO_TEXT_IN_1_1.fullmatch(value)
    return SingleQuotedScalarString(value) if is_ambiguous else value


def _arms(served: ServerOutputs) -> dict[str, int]:
    if served.seal is None:
        return {}
    share = served.percent or 0 if served.canary else 0
    return {
        versioned(served.seal): 100 - share,
        **({versioned(served.canary): share} if served.canary else {}),
    }
