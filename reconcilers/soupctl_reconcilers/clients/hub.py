"""The Hugging Face Hub. This is the only home of its client, which is imported on first use."""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal, ParamSpec, TypeVar

from soupctl_crds.diagnostics import LimitError, SoupError
from soupctl_reconcilers.clients.errors import UnreachableError

P = ParamSpec("P")
T = TypeVar("T")


class HubError(UnreachableError):
    """The Hub could not be asked, or would not say."""


@dataclass(frozen=True)
class Revision:
    commit: str
    files: dict[str, str | None]
    """Each file's digest, where the Hub gives one."""
    sizes: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Repository:
    name: str
    type: Literal["model", "dataset"] = "model"

    def revision(self, revision: str) -> Revision:
        """Asks for metadata, and downloads nothing."""
        with self._errors(f"look up `{revision}` of"):
            return self._describe(revision)

    def find(self, revision: str) -> Revision | None:
        """None if there is no such revision. Without a token, a private one would look the same."""
        from huggingface_hub import errors, get_token

        with self._errors(f"look up `{revision}` of"):
            try:
                return self._describe(revision)
            except errors.RevisionNotFoundError:
                return None
            except errors.RepositoryNotFoundError as error:
                if isinstance(error, errors.GatedRepoError) or not get_token():
                    raise
                return None

    def folder(self, commit: str) -> Path:
        """Where the Hub's own cache keeps this commit, if it was downloaded."""
        from huggingface_hub import constants

        repository = "--".join([f"{self.type}s", *self.name.split("/")])
        return Path(constants.HF_HUB_CACHE, repository, "snapshots", commit)

    def download(self, commit: str, name: str, *, again: bool = False) -> Path:
        from huggingface_hub import hf_hub_download

        with self._errors(f"download {name} from"):
            return Path(
                hf_hub_download(
                    self.name, name, repo_type=self.type, revision=commit, force_download=again
                )
            )

    def save(self, commit: str, name: str, target: Path) -> bool:
        """Downloads afresh, and leaves nothing in the Hub's own cache."""
        from huggingface_hub import hf_hub_download

        with self._errors(f"download {name} from"), TemporaryDirectory(dir=target.parent) as folder:
            path = hf_hub_download(
                self.name, name, repo_type=self.type, revision=commit, local_dir=folder
            )
            shutil.move(path, target)
        return True

    def open_for_writing(self) -> None:
        """Creates it, as a private repository, unless it exists."""
        from huggingface_hub import HfApi

        with self._errors("write to"):
            _retrying(HfApi().create_repo)(
                self.name, repo_type=self.type, private=True, exist_ok=True
            )
            _retrying(HfApi().auth_check)(self.name, repo_type=self.type, write=True)

    def commit(
        self,
        files: Mapping[str, Path | bytes],
        deleted: Iterable[str],
        message: str,
        parent: str | None,
        branch: str = "main",
    ) -> str:
        """One commit, which fails if the branch has moved on from `parent`."""
        from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi

        with self._errors("commit to"):
            changes: list[CommitOperationAdd | CommitOperationDelete] = [
                *(CommitOperationAdd(name, path) for name, path in files.items()),
                *map(CommitOperationDelete, deleted),
            ]
            made = _retrying(HfApi().create_commit)(
                self.name,
                changes,
                repo_type=self.type,
                commit_message=message,
                parent_commit=parent,
                revision=branch,
            )
            return made.oid

    def branch(self, branch: str) -> None:
        """Starts it from `main`, unless it exists."""
        from huggingface_hub import HfApi

        with self._errors(f"create the branch `{branch}` in"):
            _retrying(HfApi().create_branch)(
                self.name, branch=branch, repo_type=self.type, exist_ok=True
            )

    def tags(self) -> list[str]:
        from huggingface_hub import HfApi

        with self._errors("list the tags of"):
            refs = _retrying(HfApi().list_repo_refs)(self.name, repo_type=self.type)
        return [tag.name for tag in refs.tags]

    def tag(self, commit: str, tag: str, *, move: bool = False) -> None:
        from huggingface_hub import HfApi

        with self._errors(f"tag `{tag}` in"):
            if move:
                _retrying(HfApi().delete_tag)(self.name, tag=tag, repo_type=self.type)
            _retrying(HfApi().create_tag)(self.name, tag=tag, revision=commit, repo_type=self.type)

    def _describe(self, revision: str) -> Revision:
        from huggingface_hub import HfApi

        info = _retrying(HfApi().repo_info)(
            self.name, repo_type=self.type, revision=revision, files_metadata=True, timeout=30
        )
        files = getattr(info, "siblings", None) or ()
        return Revision(
            str(getattr(info, "sha", revision)),
            {file.rfilename: f"sha256:{file.lfs.sha256}" if file.lfs else None for file in files},
            {file.rfilename: file.size or 0 for file in files},
        )

    @contextmanager
    def _errors(self, doing: str) -> Iterator[None]:
        from huggingface_hub import errors
        from huggingface_hub.utils.tqdm import disable_progress_bars

        if "HF_HUB_DISABLE_PROGRESS_BARS" not in os.environ:
            disable_progress_bars()
        failed = f"cannot {doing} the Hub {self.type} {self.name}"
        try:
            yield
        except errors.GatedRepoError:
            remedy = "accept its terms on the Hub, and set HF_TOKEN"
            raise HubError(f"{failed}: it is gated", remedy, field=("spec", "source")) from None
        except errors.RevisionNotFoundError:
            remedy = "name a branch, a tag or a commit that it has"
            raise HubError(f"{failed}: not found", remedy, field=("spec", "revision")) from None
        except errors.RepositoryNotFoundError:
            remedy = "check the name; for a private repository, set HF_TOKEN"
            raise HubError(f"{failed}: not found", remedy, field=("spec", "source")) from None
        except Exception as error:  # Its transports share no base class.
            cause = (str(error) or type(error).__name__).splitlines()[0]
            if isinstance(error, errors.HfHubHTTPError) and error.server_message:
                cause = f"status {error.response.status_code}: {error.server_message}"
            remedy = "check the network, the disk, HF_ENDPOINT and HF_TOKEN, then try again"
            raise HubError(f"{failed}: {cause}", remedy, field=("spec", "source")) from None


def _retrying(call: Callable[P, T]) -> Callable[P, T]:
    """The client repeats its downloads and uploads by itself, but not the calls of its API."""
    from huggingface_hub.errors import HfHubHTTPError

    from soupctl_reconcilers.clients.retry import retry

    return lambda *arguments, **options: retry(lambda: call(*arguments, **options), HfHubHTTPError)


_MAX_CARD = 2 << 20


def card_metadata(card: Path) -> dict[str, Any]:
    """The front matter of a model's or a dataset's README.md. Empty if there is none."""
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    from soupctl_crds.yaml import YamlFile

    if not card.is_file():
        return {}
    with card.open(encoding="utf-8-sig", errors="replace") as file:
        before, _, rest = file.read(_MAX_CARD).partition("---\n")
    text, end, _ = rest.partition("\n---")
    if not before.strip() and not end and len(rest) > _MAX_CARD // 2:
        raise SoupError("this card's front matter is over the limit of 2 MiB", "shorten it")
    try:
        if not before.strip() and "&" in text:
            YamlFile(
                card.name, text.encode()
            )  # It has the limits on aliases that the loader lacks.
        front = YAML(typ="safe").load(text) if not before.strip() else None
    except LimitError:
        raise
    except (SoupError, YAMLError, ValueError, RecursionError):
        return {}
    return front if isinstance(front, dict) else {}


def card_license(card: Path) -> str | None:
    front = card_metadata(card)
    named = front.get("license")
    if named == "other":
        named = front.get("license_name", named)
    if isinstance(named, list):
        return " AND ".join(item for item in named if isinstance(item, str)) or None
    return named if isinstance(named, str) else None
