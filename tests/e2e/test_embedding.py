"""soupctl inside another program, which keeps its signals and hears of the run through logging."""

import logging
import signal

import soupctl
from soupctl.engine.config.scope import Scope
from soupctl.operations.apply import apply
from soupctl_reconcilers.events import Advanced


def test_apply_leaves_the_signal_handlers_of_its_caller_alone(applied, caplog):
    def handlers():
        return signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)

    seen, own = set(), handlers()
    applied.edit("release/router", {"version": "1.0.1"})
    caplog.handler.addFilter(lambda _: seen.add(handlers()) or True)
    with caplog.at_level(logging.INFO, "soupctl"):
        assert soupctl.apply(applied.root).exit_code == 0
    assert seen == {own}
    assert "Finished(address='release/router', summary='1.0.1 in dist'" in caplog.text


def test_a_cancelled_token_stops_a_training_at_a_checkpoint_and_starts_nothing_more(applied):
    def cancel_after_one_step(event):
        if isinstance(event, Advanced) and (event.activity, event.done) == ("train", 1):
            token.cancel()

    token, lock = soupctl.CancelToken(), applied.lock
    applied.duplicate("adapter/router", "adapter/other", {"train.seed": 1, "gates": None})
    stopped = apply(
        applied.root, Scope(), approve=bool, listener=cancel_after_one_step, cancel=token
    )
    for outcome in (stopped, soupctl.apply(applied.root, cancel=token)):
        assert [error.message for error in outcome.errors] == ["interrupted"]
    assert applied.lock == lock
    assert "resum" in applied.apply().err


def test_the_log_is_written_only_when_asked_for(applied):
    def errors(**env):
        return applied.spawn("plan", env=env).communicate(timeout=60)[1]

    assert errors() == ""
    assert "DEBUG adapter/router: identity sha256:" in errors(SOUPCTL_LOG="debug")
