"""The references match the code, links lead somewhere, and the examples are valid."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.reference import PAGES
from tests.support.harness import REPOSITORY, cli, program


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_the_generated_references_are_current(path):
    assert path.read_text(encoding="utf-8") == PAGES[path](), "run `make docs`"


def test_every_link_between_pages_leads_to_a_page_and_a_heading():
    for page in (
        *REPOSITORY.glob("*.md"),
        *REPOSITORY.glob("docs/**/*.md"),
        *REPOSITORY.glob("examples/*/*.md"),
    ):
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            linked = page.parent / target if target else page
            assert linked.exists(), f"{page.name}: {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
                assert anchor in [
                    re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings
                ]


def test_the_merge_example_extends_the_quickstart(tmp_path):
    cli("init", tmp_path / "soup")
    shutil.copy(REPOSITORY / "examples/merge/manifests/soup.yaml", tmp_path / "soup/manifests")
    assert (
        cli("-C", tmp_path / "soup", "plan", "--no-refresh", "-o", "json").work["adapter/soup"]
        == "merge"
    )


def test_the_banking_example_takes_the_path_to_its_data(tmp_path):
    data = Path(os.environ.get("SOUPCTL_PUBLIC_DATA", REPOSITORY / "../shared/data"), "banking77")
    if not data.is_dir():
        pytest.skip("set SOUPCTL_PUBLIC_DATA to a folder that holds banking77/")
    path = f"{Path(program('soupctl')).parent}{os.pathsep}{os.environ['PATH']}"
    setup = [REPOSITORY / "examples/banking77/setup.sh", data, tmp_path / "bank"]
    subprocess.run(setup, check=True, env=os.environ | {"PATH": path})
    assert (
        "evaluate: 3,052 rows (28 more are left out"
        in cli("-C", tmp_path / "bank", "plan", "--no-refresh").out
    )
