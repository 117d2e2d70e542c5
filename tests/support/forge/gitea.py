"""A real Gitea on loopback, and one of its repositories as people use it."""

import getpass
import json
import os
import socket
import subprocess
import time
from itertools import count

import httpx2

from tests.support.forge.hosted import USERS
from tests.support.harness import program

_PASSWORD = "planted-gitea-password"
_SETTINGS = """\
I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true
RUN_USER = {user}
WORK_PATH = {folder}
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2_v1
[api]
MAX_RESPONSE_ITEMS = 5
[cron.update_checker]
ENABLED = false
"""
_VERDICTS = {"CHANGES_REQUESTED": "REQUEST_CHANGES", "COMMENTED": "COMMENT"}


def until(attempt):
    for _ in range(600):
        if found := attempt():
            return found
        time.sleep(0.05)
    raise AssertionError("Gitea took too long")


class Server:
    def __init__(self, folder):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        settings = _SETTINGS.format(user=getpass.getuser(), folder=folder, port=port)
        (folder / "app.ini").write_text(settings)
        self.url, self.tokens, self.numbers = f"http://127.0.0.1:{port}", {}, count()
        self.client = httpx2.Client(base_url=f"{self.url}/api/v1", trust_env=False, timeout=60)
        gitea = [program("gitea"), "--config", folder / "app.ini"]
        own = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
        own |= {"GITEA_I_AM_BEING_UNSAFE_RUNNING_AS_ROOT": "true"}
        quiet = {"env": own, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        subprocess.run([*gitea, "migrate"], check=True, **quiet)
        owner = ["--username=acme", f"--password={_PASSWORD}", "--email=acme@example.invalid"]
        create = ["admin", "user", "create", "--admin", "--must-change-password=false", *owner]
        subprocess.run([*gitea, *create], check=True, **quiet)
        self.process = subprocess.Popen([*gitea, "web"], **quiet)
        until(self._is_up)
        for user in ("acme", *USERS):
            self._sign_up(user)

    def call(self, by, method, path, body=None, *, may_fail=False):
        headers = {"Authorization": f"token {self.tokens[by]}"}
        reply = self.client.request(method, path, json=body, headers=headers)
        assert may_fail or reply.is_success, reply.text
        return reply

    def stop(self):
        self.client.close()
        self.process.kill()
        self.process.wait()

    def _is_up(self):
        try:
            return self.client.get("version").is_success
        except httpx2.TransportError:
            return False

    def _sign_up(self, user):
        """soupctl's token has only the scopes that `ci init` asks for."""
        if user != "acme":
            account = {"username": user, "email": f"{user}@example.invalid", "password": _PASSWORD}
            self.call("acme", "POST", "admin/users", account | {"must_change_password": False})
        scopes = ["write:repository", "write:issue", "read:user"] if user == "robot" else ["all"]
        asked = {"name": "tests", "scopes": scopes}
        made = self.client.post(f"users/{user}/tokens", json=asked, auth=(user, _PASSWORD))
        self.tokens[user] = made.json()["sha1"]


class Gitea:
    token_variable = "GITEA_TOKEN"

    def __init__(self, server):
        self._server, self.url, self.tokens = server, server.url, server.tokens
        server.call("acme", "POST", "user/repos", {"name": (name := f"r{next(server.numbers)}")})
        self.name = f"acme/{name}"
        for user in USERS[:-1]:
            self._call("acme", "PUT", f"collaborators/{user}", {"permission": "write"})

    def remote_of(self, user):
        return f"{self.url}/{self.name}.git".replace("://", f"://{user}:{self.tokens[user]}@")

    def wait_for_first_push(self):
        """For a second or two it still takes the repository for empty, and has no pull requests."""
        until(lambda: self._call("acme", "GET", "pulls", may_fail=True).is_success)

    def protect_main(self, **rules):
        self._call("acme", "POST", "branch_protections", {"rule_name": "main", **rules})

    def event(self, pull):
        return {"pull_request": self._get(f"pulls/{pull}")}

    def job(self, folder, pull=None):
        (folder / "event.json").write_text(json.dumps(self.event(pull) if pull else {}))
        given = {"ACTIONS": "true", "SERVER_URL": self.url, "API_URL": f"{self.url}/api/v1"}
        given |= {"REPOSITORY": self.name, "EVENT_PATH": str(folder / "event.json")}
        own = {"GITEA_ACTIONS": "true", "GITEA_TOKEN": self.tokens["robot"]}
        return own | {f"GITHUB_{name}": value for name, value in given.items()}

    def open(self, head, by="author", body="", base="main", *, is_a_fork=False):
        if is_a_fork:
            self._call(by, "POST", "forks", {})
        pull = {
            "title": "A change",
            "body": body,
            "base": base,
            "head": f"{by}:" * is_a_fork + head,
        }
        made = until(
            lambda: self._call(by, "POST", "pulls", pull, may_fail=True).json().get("number")
        )
        return int(made)

    def comment(self, pull, by, body):
        self._call(by, "POST", f"issues/{pull}/comments", {"body": body})

    def report(self, by, body):
        self._call(by, "POST", "issues", {"title": "An issue", "body": body})

    def review(self, pull, by, verdict="APPROVED"):
        """It refuses an author's own approval."""
        review = {"event": _VERDICTS.get(verdict, verdict), "body": "Read."}
        self._catch_up(pull)
        self._call(by, "POST", f"pulls/{pull}/reviews", review, may_fail=by == "author")

    def dismiss(self, pull, by):
        for review in self._get(f"pulls/{pull}/reviews"):
            if review["user"]["login"] == by:
                path = f"pulls/{pull}/reviews/{review['id']}/dismissals"
                self._call("acme", "POST", path, {"message": "No."})

    def allow(self, **styles):
        self._server.call(
            "acme",
            "PATCH",
            f"repos/{self.name}",
            {"has_pull_requests": True, "allow_merge_commits": True, "allow_squash_merge": True}
            | styles,
        )

    def update_branch(self, pull):
        return self._call("author", "POST", f"pulls/{pull}/update", may_fail=True)

    def merge(self, pull, style="merge"):
        self._catch_up(pull)
        until(lambda: self.try_to_merge(pull, style).is_success)

    def try_to_merge(self, pull, style="merge"):
        return self._call("author", "POST", f"pulls/{pull}/merge", {"Do": style}, may_fail=True)

    def said_on(self, number):
        return [(c["user"]["login"], c["body"]) for c in self._get(f"issues/{number}/comments")]

    def open_issues(self):
        return [(i["user"]["login"], i["body"]) for i in self._all("issues?type=issues")][::-1]

    def proposals(self):
        return {p["number"]: (p["head"]["ref"], p["body"]) for p in self._all("pulls?state=open")}

    def status(self, commit):
        found = self._get(f"commits/{commit}/status")["statuses"] or ()
        return next((each["status"] for each in found if each["context"] == "plan"), None)

    def _catch_up(self, pull):
        """It takes a push into a pull request a moment later."""
        head = self._get(f"pulls/{pull}")["head"]["sha"]
        until(lambda: self._get(f"git/refs/pull/{pull}/head")[0]["object"]["sha"] == head)

    def _all(self, path):
        for page in count(1):
            if not (items := self._get(f"{path}&page={page}")):
                return
            yield from items

    def _get(self, path):
        return self._call("acme", "GET", path).json()

    def _call(self, by, method, path, body=None, **options):
        return self._server.call(by, method, f"repos/{self.name}/{path}", body, **options)
