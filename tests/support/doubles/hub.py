"""The Hub's API for private model repositories: commits, LFS, branches, tags and reads."""

import base64
import hashlib
import json
from collections import defaultdict

from tests.support.doubles.server import Double

TOKEN = "hf_planted_token"
_REPOSITORY = "(?P<name>[^/]+/[^/]+)"


class WritableHub(Double):
    def __init__(self):
        super().__init__()
        self.commits, self.refs, self.large = {}, defaultdict(dict), {}
        self.messages, self.created, self.branches = [], [], {"main"}

    def push(self, name, files, branch="main"):
        commit = hashlib.sha1(repr([len(self.commits), files]).encode()).hexdigest()
        self.commits[commit], self.refs[name][branch] = files, commit
        return commit

    def files(self, name, revision):
        return self.commits[self.refs[name].get(revision, revision)]

    def answer(self, request):
        if found := request.matches("PUT /lfs/(.+)"):
            self.large[found[1]] = request.body
            return (200,)
        if request.headers.get("Authorization") != f"Bearer {TOKEN}":
            return 401, b"", {"X-Error-Code": "RepoNotFound"}
        if request.matches("POST /api/validate-yaml"):
            return 200, {}
        if request.matches("POST /api/repos/create"):
            return self._create(request.json)
        for pattern, action in (
            (f"GET /api/models/{_REPOSITORY}/auth-check/write", lambda *_: (200,)),
            (f"GET /api/models/{_REPOSITORY}/refs", self._list_refs),
            (f"GET /api/models/{_REPOSITORY}/revision/(?P<revision>.+)", self._describe),
            (f"POST /api/models/{_REPOSITORY}/preupload/(?P<revision>.+)", self._sort_out),
            (f"POST /api/models/{_REPOSITORY}/commit/(?P<revision>.+)", self._commit),
            (f"(?:POST|DELETE) /api/models/{_REPOSITORY}/tag/(?P<revision>.+)", self._tag),
            (f"POST /api/models/{_REPOSITORY}/branch/.+", self._branch),
            (f"POST /{_REPOSITORY}.git/info/lfs/objects/batch", self._accept_large),
            (f"(?:GET|HEAD) /{_REPOSITORY}/resolve/(?P<revision>[^/]+)/(.+)", self._serve),
        ):
            if found := request.matches(pattern):
                name, revision = found["name"], found.groupdict().get("revision", "main")
                if name not in self.refs:
                    return 404, b"", {"X-Error-Code": "RepoNotFound"}
                if (commit := self.refs[name].get(revision, revision)) not in self.commits:
                    return 404, b"", {"X-Error-Code": "RevisionNotFound"}
                return action(request, name, commit, *found.groups()[2:])
        return (404,)

    def _create(self, asked):
        name = f"{asked['organization']}/{asked['name']}"
        if name in self.refs:
            return 409, {"url": f"{self.url}/{name}"}
        self.created.append(asked)
        self.push(name, {".gitattributes": b"*.safetensors filter=lfs\n"})
        return 200, {"url": f"{self.url}/{name}"}

    def _list_refs(self, request, name, commit):
        refs = {"branches": [], "converts": [], "tags": []}
        for ref, target in self.refs[name].items():
            group, folder = ("branches", "heads") if ref in self.branches else ("tags", "tags")
            refs[group].append({"name": ref, "ref": f"refs/{folder}/{ref}", "targetCommit": target})
        return 200, refs

    def _branch(self, request, name, commit):
        if (branch := request.path.rpartition("/")[2]) in self.refs[name]:
            return 409, {"error": f"Reference already exists: refs/heads/{branch}"}
        self.branches.add(branch)
        self.refs[name][branch] = commit
        return 200, {}

    def _describe(self, request, name, commit):
        siblings = [
            {"rfilename": path, "size": len(data)}
            | ({"lfs": _pointer(path, data)} if _is_large(path) else {})
            for path, data in self.commits[commit].items()
        ]
        return 200, {"id": name, "sha": commit, "siblings": siblings}

    def _sort_out(self, request, name, commit):
        there = self.commits[commit]
        files = [
            {
                "path": path,
                "uploadMode": "lfs" if _is_large(path) else "regular",
                "shouldIgnore": False,
                "oid": _oid(path, there[path]) if path in there else None,
            }
            for path in (file["path"] for file in request.json["files"])
        ]
        return 200, {"files": files}

    def _accept_large(self, request, name, commit):
        objects = [
            each | {"actions": {"upload": {"href": f"{self.url}/lfs/{each['oid']}"}}}
            for each in request.json["objects"]
        ]
        return 200, {"objects": objects}

    def _commit(self, request, name, commit):
        header, *changes = map(json.loads, request.body.splitlines())
        if header["value"].get("parentCommit", commit) != commit:
            return (412,)
        files = dict(self.commits[commit])
        for kind, change in ((each["key"], each["value"]) for each in changes):
            if kind == "deletedFile":
                del files[change["path"]]
            elif kind == "lfsFile":
                files[change["path"]] = self.large[change["oid"]]
            else:
                files[change["path"]] = base64.b64decode(change["content"])
        self.messages.append(header["value"]["summary"])
        made = self.push(name, files, request.path.rpartition("/")[2])
        return 200, {"commitUrl": f"{self.url}/{name}/commit/{made}", "commitOid": made}

    def _tag(self, request, name, commit):
        if request.method == "DELETE":
            del self.refs[name][request.path.rpartition("/")[2]]
        elif self.refs[name].setdefault(request.json["tag"], commit) != commit:
            return (409,)
        return 200, {}

    def _serve(self, request, name, commit, path):
        if (data := self.commits[commit].get(path)) is None:
            return 404, b"", {"X-Error-Code": "EntryNotFound"}
        return 200, data, {"X-Repo-Commit": commit, "ETag": f'"{_oid(path, data)}"'}


def _is_large(path):
    return path.endswith(".safetensors")


def _pointer(path, data):
    return {"sha256": _oid(path, data), "size": len(data), "pointerSize": 130}


def _oid(path, data):
    if _is_large(path):
        return hashlib.sha256(data).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()
