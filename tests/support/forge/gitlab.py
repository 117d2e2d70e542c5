"""GitLab's REST API for one project, as its reference describes it, and its runner."""

import math
import re
import subprocess
import time

from ruamel.yaml import YAML

from tests.support.forge.hosted import REPOSITORY, USERS, Hosted, git
from tests.support.harness import Result

_STATES = {"open": "opened", "closed": "closed", "merged": "merged"}


class GitLab(Hosted):
    token_variable = "GITLAB_TOKEN"

    def __init__(self):
        super().__init__()
        self.commands = []
        """The quick actions that were posted."""

    def job(self, folder, pull=None):
        given = {"GITLAB_CI": "true", "GITLAB_TOKEN": self.tokens["robot"]}
        given |= {"CI_API_V4_URL": f"{self.url}/api/v4", "CI_PROJECT_PATH": REPOSITORY}
        if not pull:
            return given
        found = self.numbered(pull)
        base = git(self.remote, "merge-base", found["base"], found["head"])
        request = {"IID": str(pull), "DIFF_BASE_SHA": base, "TARGET_BRANCH_NAME": found["base"]}
        request |= {"PROJECT_ID": "1", "SOURCE_PROJECT_ID": "2" if found["is_a_fork"] else "1"}
        return given | {f"CI_MERGE_REQUEST_{name}": value for name, value in request.items()}

    def run(self, name, branch, folder, environment):
        """Run a job of the committed pipeline in one shell, in a clone with a detached head."""
        git(folder.parent, "clone", "--quiet", "--single-branch", "-b", branch, self.remote, folder)
        git(folder, "checkout", "--quiet", "--detach")
        included = YAML(typ="safe").load(folder / ".gitlab-ci.yml")["include"]
        pipeline = YAML(typ="safe").load(folder / included)
        job = pipeline[pipeline[name]["extends"]] | pipeline[name]
        assert job["variables"]["GIT_DEPTH"] == 0
        own = {"CI_SERVER_URL": self.url, "CI_PROJECT_URL": str(self.remote.with_suffix(""))}
        done = subprocess.run(
            ["bash", "-eo", "pipefail", "-c", "\n".join([*job["before_script"], *job["script"]])],
            cwd=folder,
            env=environment | own | {name: str(value) for name, value in job["variables"].items()},
            capture_output=True,
            text=True,
        )
        return Result(done.returncode, done.stdout, done.stderr)

    def review(self, pull, by, verdict="APPROVED"):
        """Only a member may approve. Asking for changes takes an approval back."""
        if verdict != "COMMENTED" and by != "outsider":
            self.dismiss(pull, by)
            super().review(pull, by, verdict)

    def over_the_limit(self):
        return 429, b"Retry later\n", {"Retry-After": math.ceil(self.limited_until - time.time())}

    def route(self, request, user):
        path = request.target.partition("?")[0]
        if path == "/api/v4/user":
            return 200, _user(user)
        if not path.startswith(project := "/api/v4/projects/acme%2Fadapters"):
            return None
        parts = path.removeprefix(project).split("/")[1:]
        if request.method == "GET":
            return self._read(request, parts)
        body = request.json
        self.commands += re.findall(r"(?m)^/\w+", body.get("body", body.get("description", "")))
        return self._write(request.method, parts, body, user)

    def _read(self, request, parts):
        def wanted(items):
            asked = request.query.items()
            found = ({**each, "author_id": each["author"]["id"]} for each in items)
            return [i for i in found if all(str(i.get(key, v)) == v for key, v in asked)][::-1]

        self.open_pulls()
        match parts:
            case []:
                return 200, {"default_branch": "main"}
            case ["issues"]:
                return self.page(request, wanted(map(self._issue, self.issues)), 20)
            case ["merge_requests"]:
                return self.page(request, wanted(map(self._pull, self.pulls)), 20)
            case ["merge_requests", number, "notes"]:
                notes = (_note(each) for each in self.comments if each["on"] == int(number))
                return self.page(request, wanted(notes), 20)
            case ["merge_requests", number, "versions"]:
                heads = enumerate(self.heads(self.numbered(number)).items())
                found = [
                    {"id": n, "head_commit_sha": commit, "created_at": at.isoformat()}
                    for n, (commit, at) in heads
                ]
                return self.page(request, found[::-1], 20)
            case ["merge_requests", number, "approvals"]:  # The free tier resets none on a push.
                given = (r for r in self.numbered(number)["reviews"] if r["state"] == "APPROVED")
                by = [{"user": _user(r["by"]), "approved_at": r["at"].isoformat()} for r in given]
                return 200, {"approved_by": by}
            case ["repository", "commits", commit, "merge_requests"]:
                found = (p for p in self.pulls if commit in (*p["brought"], *p["heads"]))
                return self.page(request, map(self._pull, found), 20)
        return None

    def _write(self, method, parts, body, user):
        match method, parts:
            case "POST", ["statuses", commit] if body["state"] in ("success", "failed"):
                self.statuses[commit, body["name"]] = body["state"].replace("failed", "failure")
                return 201, {}
            case "POST", ["issues"]:
                made = self.add(self.issues, user, title=body["title"], body=body["description"])
                return 201, self._issue(made)
            case "POST", ["issues" | "merge_requests", number, "notes"]:
                return 201, _note(self.add(self.comments, user, on=int(number), body=body["body"]))
            case "POST", ["merge_requests"]:
                head = body["source_branch"]
                if any(p["head"] == head and not p["is_a_fork"] for p in self.open_pulls()):
                    return 409, {"message": ["Another open merge request already exists"]}
                number = self.open(head, user, body["description"], body["target_branch"])
                return 201, self._pull(self.numbered(number))
            case "PUT", ["merge_requests", _, "notes", note]:
                self.comments[int(note) - 1]["body"] = body["body"]
                return 200, {}
            case "PUT", ["issues" | "merge_requests", number]:
                found = self.numbered(number)
                found["body"] = body.get("description", found["body"])
                found["state"] = "closed" if body.get("state_event") == "close" else found["state"]
                return 200, {}
        return None

    def _issue(self, item):
        number, state = item["number"], _STATES[item["state"]]
        shown = {"id": 9000 + number, "iid": number, "state": state, "author": _user(item["by"])}
        return shown | {"description": item["body"] or None, "web_url": f"{self.url}/{number}"}

    def _pull(self, pull):
        projects = {"source_project_id": 1 + pull["is_a_fork"], "target_project_id": 1}
        branches = {"source_branch": pull["head"], "target_branch": pull["base"]}
        return self._issue(pull) | projects | branches | {"sha": [*self.heads(pull)][-1]}


def _note(item):
    return {"id": item["number"], "body": item["body"], "author": _user(item["by"])}


def _user(login):
    return {"id": USERS.index(login), "username": login}
