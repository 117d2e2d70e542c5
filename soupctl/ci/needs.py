"""What a pipeline must be given, since a runner starts empty and keeps nothing."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from soupctl.engine.config.workspace import Workspace
from soupctl.engine.plan.reasons import texts
from soupctl.forges.forge import CHECK
from soupctl.forges.github import PULL_REQUEST_SETTING
from soupctl.operations import lock_branch
from soupctl_crds.adapter import AdapterSpec
from soupctl_crds.dataset import DatasetSpec
from soupctl_crds.diagnostics import some
from soupctl_crds.fields import Schema
from soupctl_crds.monitor import MonitorSpec
from soupctl_crds.release import ReleaseSpec
from soupctl_crds.server import ServerSpec

_GHCR = "oci://ghcr.io/"
_SIGNING = ("SOUPCTL_SIGNING_KEY", "SOUPCTL_BUILDER_KEY", "SOUPCTL_SIGNING_PASSWORD")
_CLOUDS = {"gs": "GOOGLE_SERVICE_ACCOUNT_KEY", "az": "AZURE_STORAGE_CONNECTION_STRING"}
_AWS = {"ACCESS_KEY_ID": "secrets", "SECRET_ACCESS_KEY": "secrets"}
_AWS |= {"REGION": "vars", "ENDPOINT_URL": "vars"}
_TOKENS = {
    "github": {"GITHUB_TOKEN": "github.token"},
    "gitea": {"GITEA_TOKEN": "secrets.SOUPCTL_FORGE_TOKEN"},  # No secret's name begins GITEA_.
}


@dataclass(frozen=True)
class Needs:
    workspace: Workspace
    forge: str
    source: str
    branch: str

    @property
    def logs_in_to_ghcr(self) -> bool:
        places = (place for spec in self._releases.values() for place in spec.publish)
        return self.forge == "github" and any(place.startswith(_GHCR) for place in places)

    def variables(self, job: str) -> dict[str, str]:
        """Return the expression for each variable of a workflow's job."""
        aws = {f"AWS_{name}": f"env.AWS_{name} || {kind}.AWS_{name}" for name, kind in _AWS.items()}
        names = ["HF_TOKEN", *self._cloud_keys, *self._keys(only_servers=job != "apply")]
        secrets = {name: f"secrets.{name}" for name in (*(_SIGNING * (job == "apply")), *names)}
        return secrets | aws | _TOKENS[self.forge]

    def settings(self, *, update: bool) -> Iterator[str]:
        manifests, secret = self.workspace.manifests, self._secret
        if "file://" in self.source:
            yield (
                f"A source that runners can reach: {self.source} is on this machine. "
                "Run this again with `--source URL --force`."
            )
        if "://" not in manifests.settings.store:
            yield "A shared store: a Workspace with `store: s3://...`, then `soupctl store copy`."
        if self.source.startswith("git+http"):
            yield f"If the source is private: the {secret} SOUPCTL_SOURCE_TOKEN, to read it with."
        if "s3" in self._schemes or not self._cloud_keys:
            yield self._for_aws()
        yield from (f"The {secret} {name}." for name in self._cloud_keys)
        yield from (f"The {secret} {name}." for name in self._keys(only_servers=False))
        if remote := manifests.settings.executor.remote:
            yield f"A step in the apply job that logs in to the cluster, for `{remote[0]}`."
        for address, spec in self._releases.items():
            yield from self._of_release(address, spec)
        if servers := manifests.specs(ServerSpec):
            yield (
                f"A way to the replicas and `dir` of {some(map(str, servers))}. Otherwise add "
                "`--exclude server` to `ci plan`, `apply` and `drift`, and deploy from elsewhere."
            )
        for address in manifests.specs(MonitorSpec):
            yield f"A step in the drift job that fetches the logs of {address}."
        if names := self._for_commands():
            yield f"In the apply job, the variables that your commands take: {some(names)}."
        yield from self._of_the_forge(update)

    @property
    def _secret(self) -> str:
        return "masked variable" if self.forge == "gitlab" else "secret"

    @property
    def _releases(self) -> dict[str, ReleaseSpec]:
        return {str(a): spec for a, spec in self.workspace.manifests.specs(ReleaseSpec).items()}

    @cached_property
    def _schemes(self) -> set[str]:
        manifests = self.workspace.manifests
        places = (text for each in manifests.valid.values() for text in texts(each.spec))
        return {p.partition("://")[0] for p in (manifests.settings.store, *places) if "://" in p}

    @property
    def _cloud_keys(self) -> list[str]:
        return [name for scheme, name in _CLOUDS.items() if scheme in self._schemes]

    def _keys(self, *, only_servers: bool) -> list[str]:
        """Return the variables that manifests name for APIs' keys. A plan asks only servers."""
        manifests = self.workspace.manifests
        specs = (each.spec for each in manifests.valid.values())
        asked = manifests.specs(ServerSpec).values() if only_servers else specs
        sky = None if only_servers else manifests.settings.executor.skypilot
        names = {name for spec in asked for name in _api_keys(spec)}
        return sorted(names.union(sky.secrets if sky else ()))

    def _for_commands(self) -> list[str]:
        """These are not passed on unasked, since an empty `PATH` or `HOME` would do harm."""
        specs = self.workspace.manifests.specs
        trainers = (spec.train for spec in specs(AdapterSpec).values())
        scripts = (spec.prepare for spec in specs(DatasetSpec).values())
        return sorted({name for each in (*trainers, *scripts) if each for name in each.env})

    def _for_aws(self) -> str:
        keys = f"the {self._secret}s AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        if self.forge != "github":
            return f"The variable AWS_REGION, and {keys}"
        return (
            "The variables AWS_REGION and AWS_ROLE_ARN, of a role that trusts GitHub's OIDC for "
            f"sessions of 6 hours. Or, for the role, {keys}"
        )

    def _of_release(self, address: str, spec: ReleaseSpec) -> Iterator[str]:
        if not any("://" in place for place in spec.publish):
            yield f"A lasting destination for {address}: `oci://`, `hf://` or a bucket."
        registries = (place for place in spec.publish if place.startswith("oci://"))
        if any(not (self.logs_in_to_ghcr and place.startswith(_GHCR)) for place in registries):
            yield "A `docker login` step in each job, for the registry."
        if any(place.startswith("hf://") for place in spec.publish):
            yield f"The {self._secret} HF_TOKEN, with permission to write."
        if not spec.sign.keyless:
            kept = "protected variable" if self.forge == "gitlab" else "secret"
            yield f"The private key of {spec.sign.public_key}, in the {kept} SOUPCTL_SIGNING_KEY."
        elif self.forge == "gitea":
            yield f"A key for {address}: Gitea's jobs have no identity to sign with."
        else:
            pipeline = {
                "github": "https://github.com/OWNER/REPO/.github/workflows/soupctl-apply.yml",
                "gitlab": "https://HOST/GROUP/PROJECT//.gitlab-ci.yml",
            }[self.forge]
            identity = f"{pipeline}@refs/heads/{self.branch}"
            yield f"For {address}, `keyless.identity` must be the pipeline's: {identity}."

    def _of_the_forge(self, update: bool) -> Iterator[str]:
        lock = (
            f"If `{self.branch}` is protected, the lockfile comes back by a pull request from "
            f"`{lock_branch.NAME}`. Leave that branch unprotected"
        )
        if self.forge == "github":
            yield f'{lock}, and in Settings > Actions switch on "{PULL_REQUEST_SETTING}".'
            yield (
                f"Require the check `{CHECK}`, which the lockfile's pull request gets itself. For "
                'any other required check, choose "Approve workflows to run" on it.'
            )
            return
        if self.forge == "gitea":
            yield (
                "The secret SOUPCTL_FORGE_TOKEN, of an account that may write to the repository, "
                "with the scopes write:repository, write:issue and read:user."
            )
            yield f"Require the status checks that match `*{CHECK}*`."
        else:
            yield (
                "The masked variable GITLAB_TOKEN: a project access token with the role Developer, "
                "and the scopes `api` and `write_repository`."
            )
            weekly = ", and a weekly one with the variable SOUPCTL_JOB=update" * update
            yield f"A daily pipeline schedule for `{self.branch}`{weekly}."
        yield f"{lock}."


def _api_keys(value: object) -> Iterator[str]:
    if isinstance(value, tuple):
        for each in value:
            yield from _api_keys(each)
    elif isinstance(value, Schema):
        for name, each in value:
            yield from [each] if name == "api_key_env" and each else _api_keys(each)
