"""GitHub's REST API for one repository: comments, issues, pull requests and commit statuses."""

import subprocess

from tests.support.doubles.server import Double

TOKEN = "planted-github-token"
REPOSITORY = "acme/adapters"
_FORBIDDEN = "GitHub Actions is not permitted to create or approve pull requests."


class Api(Double):
    def __init__(self):
        super().__init__()
        self.comments, self.issues, self.pulls, self.statuses = [], [], [], {}
        self.remote = None
        self.permissions = None
        """Of the running job's token. None: all."""
        self.allows_pull_requests = True

    def open_pulls(self):
        """One closes when its branch is deleted."""
        for pull in self.pulls:
            asked = ["git", "-C", self.remote, "show-ref", "--quiet", f"refs/heads/{pull['head']}"]
            if subprocess.run(asked).returncode:
                pull["state"] = "closed"
        return [pull for pull in self.pulls if pull["state"] == "open"]

    def answer(self, request):
        if request.headers["Authorization"] != f"Bearer {TOKEN}":
            return 401, {"message": "Bad credentials"}
        kind, *rest = request.path.removeprefix(f"/repos/{REPOSITORY}/").split("/")
        if request.method != "GET":
            if not self._may_write(kind, rest):
                return 403, {"message": "Resource not accessible by integration"}
            if len(request.json.get("body", "")) > 65_536:
                return 422, {"message": "Validation Failed"}
        if kind == "statuses":
            self.statuses[rest[0], request.json["context"]] = request.json["state"]
            return 201, {}
        number = next((int(part) for part in rest if part.isdigit()), None)
        items = (
            self.pulls if kind == "pulls" else self.comments if "comments" in rest else self.issues
        )
        if request.method == "PATCH":
            items[number - 1].update(request.json)
            return 200, items[number - 1]
        if kind == "pulls":
            return self._pulls(request)
        if request.method == "POST":
            return self._add(items, request, on=number)
        page, size = (int(request.query[key]) for key in ("page", "per_page"))
        listed = [item for item in items if item["on"] == number and item["state"] == "open"]
        return 200, listed[(page - 1) * size : page * size]

    def _may_write(self, kind, rest):
        scopes = {"pulls": ["pull-requests"], "statuses": ["statuses"]}.get(kind)
        scopes = scopes or ["issues", *["pull-requests"] * ("comments" in rest)]
        return self.permissions is None or "write" in map(self.permissions.get, scopes)

    def _pulls(self, request):
        if request.method == "GET":  # A `head` without its owner filters nothing.
            head = request.query["head"].partition("acme:")[2]
            return 200, [pull for pull in self.open_pulls() if head in ("", pull["head"])]
        if not self.allows_pull_requests:
            return 403, {"message": _FORBIDDEN}
        if any(pull["head"] == request.json["head"] for pull in self.open_pulls()):
            return 422, {"errors": [{"message": "A pull request already exists."}]}
        return self._add(self.pulls, request)

    def _add(self, items, request, **more):
        index = len(items) + 1
        made = {"id": index, "number": index, "state": "open", "user": {"type": "Bot"}}
        items.append(made | {"html_url": f"{self.url}/{index}"} | more | request.json)
        return 201, items[-1]
