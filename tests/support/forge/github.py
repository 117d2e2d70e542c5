"""GitHub's REST API for one repository, as its reference describes it."""

import json
import math

from soupctl_reconcilers.releases.channels.journal import stamp
from tests.support.forge.hosted import REPOSITORY, USERS, Hosted

TOKEN = "planted-github-token"
"""A job's, which is an app's."""
ACTIONS = "github-actions[bot]"
_FORBIDDEN = "GitHub Actions is not permitted to create or approve pull requests."
_NOT_FOR_APPS = 403, {"message": "Resource not accessible by integration"}


class GitHub(Hosted):
    token_variable = "GH_ENTERPRISE_TOKEN"

    def __init__(self):
        super().__init__()
        self.tokens[ACTIONS] = TOKEN
        self.permissions = None
        """Of the running job's token. None: all."""
        self.allows_pull_requests = True

    def job(self, folder, pull=None):
        """Return the variables of a job that was given a personal token."""
        event = {"pull_request": self._pull(self.numbered(pull))} if pull else {}
        (folder / "event.json").write_text(json.dumps(event))
        given = {"ACTIONS": "true", "API_URL": self.url, "REPOSITORY": REPOSITORY}
        given |= {"TOKEN": self.tokens["robot"], "EVENT_PATH": str(folder / "event.json")}
        return {f"GITHUB_{name}": value for name, value in given.items()}

    def over_the_limit(self):
        headers = {"x-ratelimit-remaining": 0, "x-ratelimit-reset": math.ceil(self.limited_until)}
        return 403, {"message": "API rate limit exceeded"}, headers

    def route(self, request, user):
        path = request.path.removeprefix("/api/v3")
        if path == "/user":
            return _NOT_FOR_APPS if user == ACTIONS else (200, _user(user))
        parts = path.removeprefix(f"/repos/{REPOSITORY}").split("/")[1:]
        if request.method == "GET":
            return self._read(request, parts)
        if not self._may_write(parts):
            return _NOT_FOR_APPS
        if len(request.json.get("body", "")) > 65_536:
            return 422, {"message": "Validation Failed"}
        return self._write(request.method, parts, request.json, user)

    def _read(self, request, parts):
        match parts:
            case []:
                return 200, {"default_branch": "main"}
            case ["issues"]:  # Every pull request is an issue too.
                pulls = (self._post(p) | {"pull_request": {"url": "."}} for p in self.open_pulls())
                issues = (self._post(each) for each in self.issues if each["state"] == "open")
                return self.page(request, [*pulls, *issues], 30)
            case ["issues", number, "comments"]:
                found = (self._comment(c) for c in self.comments if c["on"] == int(number))
                return self.page(request, found, 30)
            case ["pulls"]:  # A `head` without its owner filters nothing.
                head = request.query.get("head", "").partition("acme:")[2]
                own = (p for p in self.open_pulls() if p["head"] == head and not p["is_a_fork"])
                return self.page(request, map(self._pull, own if head else self.open_pulls()), 30)
            case ["pulls", number]:
                return 200, self._pull(self.numbered(number))
            case ["pulls", number, "reviews"]:
                reviews = (
                    {
                        "id": n,
                        "user": _user(r["by"]),
                        "state": r["state"],
                        "commit_id": r["commit"],
                        "submitted_at": stamp(r["at"]),
                    }
                    for n, r in enumerate(self.numbered(number)["reviews"])
                )
                return self.page(request, reviews, 30)
            case ["commits", commit, "pulls"]:
                merged = [pull for pull in self.pulls if commit in pull["brought"]]
                found = merged or [pull for pull in self.open_pulls() if commit in self.heads(pull)]
                return self.page(request, map(self._pull, found), 30)
            case ["collaborators", login, "permission"]:
                return 200, {"permission": "read" if login == "outsider" else "write"}
        return None

    def _write(self, method, parts, body, user):
        match method, parts:
            case "POST", ["statuses", commit]:
                self.statuses[commit, body["context"]] = body["state"]
                return 201, {}
            case "POST", ["issues"]:
                return 201, self._post(self.add(self.issues, user, **body))
            case "POST", ["issues", number, "comments"]:
                return 201, self._comment(self.add(self.comments, user, on=int(number), **body))
            case "POST", ["pulls"] if not self.allows_pull_requests:
                return 403, {"message": _FORBIDDEN}
            case "POST", ["pulls"]:
                if any(p["head"] == body["head"] and not p["is_a_fork"] for p in self.open_pulls()):
                    return 422, {"errors": [{"message": "A pull request already exists."}]}
                number = self.open(body["head"], user, body["body"], body["base"])
                return 201, self._pull(self.numbered(number))
            case "PATCH", ["issues", "comments", number]:
                self.comments[int(number) - 1].update(body)
                return 200, {}
            case "PATCH", ["issues" | "pulls", number]:
                self.numbered(number).update(body)
                return 200, {}
        return None

    def _may_write(self, parts):
        scopes = {"pulls": ["pull-requests"], "statuses": ["statuses"]}.get(parts[0])
        scopes = scopes or ["issues", *["pull-requests"] * ("comments" in parts)]
        return self.permissions is None or "write" in map(self.permissions.get, scopes)

    def _comment(self, item):
        url = f"{self.url}/{item['number']}"
        shown = {"user": _user(item["by"]), "body": item["body"] or None, "html_url": url}
        return shown | {"id": item["number"]}

    def _post(self, item):
        return self._comment(item) | {"id": 9000 + item["number"], "number": item["number"]}

    def _pull(self, pull):
        own = {"id": 1, "full_name": REPOSITORY}
        source = {"id": 2, "full_name": "outsider/adapters"} if pull["is_a_fork"] else own
        return self._post(pull) | {
            "head": {"ref": pull["head"], "sha": [*self.heads(pull)][-1], "repo": source},
            "base": {"ref": pull["base"], "sha": self.tip(pull["base"]), "repo": own},
            "merged_at": stamp(pull["at"]) if pull["state"] == "merged" else None,
        }


def _user(login):
    kind = "Bot" if login == ACTIONS else "User"
    return {"id": (*USERS, ACTIONS).index(login), "login": login, "type": kind}
