"""A forge's repository as people use it, and what the doubles of two forges share."""

import subprocess
import time
from datetime import UTC, datetime
from tempfile import TemporaryDirectory

from tests.support.doubles.server import Double

REPOSITORY = "acme/adapters"
USERS = ("robot", "author", "reviewer", "second", "outsider")
"""soupctl has the token of the first. The last may only read."""


def git(folder, *arguments):
    return subprocess.check_output(["git", "-C", folder, *map(str, arguments)], text=True).strip()


class Hosted(Double):
    """Its subclass has the API. Pull requests and issues are numbered together, as on GitHub."""

    largest_page = 100

    def __init__(self):
        super().__init__()
        self.tokens = {user: f"planted-token-of-{user}" for user in USERS}
        self.comments, self.issues, self.pulls, self.statuses = [], [], [], {}
        self.remote = None
        """A bare repository."""
        self.limited_until = 0

    def answer(self, request):
        given = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if not (user := next((u for u, token in self.tokens.items() if token == given), None)):
            return 401, {"message": "Bad credentials"}
        if time.time() < self.limited_until:
            return self.over_the_limit()
        return self.route(request, user) or (404, {"message": "Not Found"})

    def page(self, request, items, usual):
        size = min(int(request.query.get("per_page", usual)), self.largest_page)
        start = (int(request.query.get("page", 1)) - 1) * size
        return 200, list(items)[start : start + size]

    def add(self, items, by, **fields):
        number = 1 + len(self.comments if items is self.comments else self.issues + self.pulls)
        items.append({"number": number, "by": by, "state": "open", **fields})
        return items[-1]

    def numbered(self, number):
        return next(each for each in self.issues + self.pulls if each["number"] == int(number))

    def tip(self, branch):
        return git(self.remote, "for-each-ref", "--format=%(objectname)", f"refs/heads/{branch}")

    def heads(self, pull):
        """Return when it got each of its heads. A merged one follows its branch no longer."""
        if pull["state"] == "open" and (tip := self.tip(pull["head"])) not in pull["heads"]:
            pull["heads"][tip] = datetime.now(UTC)
        return pull["heads"]

    def open_pulls(self):
        """One closes when its branch is deleted."""
        for pull in self.pulls:
            if pull["state"] == "open" and not (pull["is_a_fork"] or self.tip(pull["head"])):
                pull["state"] = "closed"
        return [pull for pull in self.pulls if pull["state"] == "open"]

    # What people do and see. The real Gitea has the same methods.

    def open(self, head, by="author", body="", base="main", *, is_a_fork=False):
        state = {"heads": {}, "reviews": [], "brought": [], "is_a_fork": is_a_fork}
        self.heads(pull := self.add(self.pulls, by, head=head, base=base, body=body, **state))
        return pull["number"]

    def comment(self, pull, by, body):
        self.add(self.comments, by, on=pull, body=body)

    def report(self, by, body):
        self.add(self.issues, by, title="An issue", body=body)

    def review(self, pull, by, verdict="APPROVED"):
        found = self.numbered(pull)
        review = {"by": by, "state": verdict, "commit": [*self.heads(found)][-1]}
        found["reviews"].append(review | {"at": datetime.now(UTC)})

    def dismiss(self, pull, by):
        for review in self.numbered(pull)["reviews"]:
            review["state"] = "DISMISSED" if review["by"] == by else review["state"]

    def merge(self, pull, style="merge"):
        self.heads(found := self.numbered(pull))
        with TemporaryDirectory() as clone:
            git(clone, "clone", "--quiet", "--branch", found["base"], self.remote, ".")
            before, branch = git(clone, "rev-parse", "HEAD"), f"origin/{found['head']}"
            git(
                clone,
                "merge",
                "--no-commit",
                "--squash" if style == "squash" else "--no-ff",
                branch,
            )
            git(clone, "commit", "--message", f"Merge {pull}")
            git(clone, "push", "--receive-pack=GIT_COMMITTER_NAME=Reviewed git-receive-pack")
            brought = git(clone, "rev-list", f"{before}..").split()
            found.update(state="merged", brought=brought, at=datetime.now(UTC))

    def said_on(self, number):
        return [(each["by"], each["body"]) for each in self.comments if each["on"] == number]

    def open_issues(self):
        return [(each["by"], each["body"]) for each in self.issues if each["state"] == "open"]

    def proposals(self):
        return {pull["number"]: (pull["head"], pull["body"]) for pull in self.open_pulls()}

    def status(self, commit):
        return self.statuses.get((commit, "plan"))
