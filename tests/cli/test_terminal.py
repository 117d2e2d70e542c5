"""Completion, colour and width."""

import io
import re
import subprocess
import sys
from contextlib import redirect_stdout

import pytest

from soupctl.cli import main
from tests.support.harness import cli


class Terminal(io.StringIO):
    def isatty(self):
        return True


def on_a_terminal(*arguments):
    with redirect_stdout(Terminal()) as screen:
        main(arguments)
    return screen.getvalue()


@pytest.fixture
def complete(here, monkeypatch, capsys):
    cli("init", "new")

    def complete(line):
        monkeypatch.setenv("_SOUPCTL_COMPLETE", "complete_bash")
        monkeypatch.setenv("COMP_WORDS", line)
        monkeypatch.setenv("COMP_CWORD", str(line.count(" ")))
        with pytest.raises(SystemExit):
            main([])
        return capsys.readouterr().out.split()

    return complete


@pytest.mark.parametrize(
    "words",
    [
        "-C new show",
        "history -C new",
        "-C new plan --target",
        "-C new apply --replace",
        "-C new lock --update",
        "-C new diff release/router",
    ],
)
def test_addresses_are_completed(complete, words):
    assert complete(f"soupctl {words} ga") == ["gate/quality/router"]


def test_completion_is_quiet_without_a_workspace_or_with_a_broken_lock(complete, here):
    assert complete("soupctl show ad") == []
    (here / "new/soupctl.lock").write_text("<<<<<<<")
    assert complete("soupctl -C new show ad") == ["adapter/router"]


@pytest.mark.parametrize("width", [40, 72])
def test_a_table_fits_a_narrow_terminal_and_loses_nothing(applied, monkeypatch, width):
    piped = applied.ok("status").out
    monkeypatch.setenv("COLUMNS", str(width))
    assert applied.ok("status").out == piped
    shown = on_a_terminal("-C", str(applied.root), "status")
    assert max(map(len, shown.splitlines())) <= width < max(map(len, piped.splitlines()))
    assert set(piped.partition("\n")[2].split()) <= set(shown.split())


def test_help_fits_a_narrow_terminal_and_is_whole_in_a_pipe(monkeypatch):
    monkeypatch.setenv("COLUMNS", "46")
    assert max(map(len, on_a_terminal("plan", "--help").splitlines())) <= 46
    assert not re.search(r"\w\.\.\.$", cli("--help").out, re.MULTILINE)


def test_no_color_switches_colour_off(here, monkeypatch):
    cli("init")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    assert "\x1b[" in on_a_terminal("plan", "--no-refresh")
    monkeypatch.setenv("NO_COLOR", "1")
    assert "\x1b[" not in on_a_terminal("plan", "--no-refresh")


def test_help_imports_nothing_heavy():
    script = "import sys; from soupctl.cli import main; main(['--help']); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"soupctl.engine", "soupctl.scaffold", "ruamel.yaml", "torch"} & set(loaded)


def test_a_misspelt_command_gets_a_suggestion_from_among_all_of_them():
    result = cli("stor")
    assert (result.code, "Did you mean 'store'" in result.err) == (1, True)


def test_the_program_itself_lists_its_commands_and_exits_cleanly():
    done = subprocess.run([sys.executable, "-m", "soupctl", "--help"], capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")


def test_a_plan_with_nothing_to_do_imports_no_client_and_no_metric(applied):
    applied.remove("release/router")
    applied.edit("adapter/router", {"gates": None})
    applied.remove("gate/quality")
    applied.apply()
    unneeded = ("responders", "scoring", "clients.buckets", "commands")
    planned = applied.run_without([f"soupctl_reconcilers.{name}" for name in unneeded], "plan")
    assert "No changes" in planned.out, planned.text
