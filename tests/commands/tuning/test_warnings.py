"""A search gives each warning about its task once."""

from tfrl.commands.tuning.command import _warnings_once
from tfrl.system.messages import log


def test_only_new_warnings_about_the_task_pass(caplog):
    caplog.set_level("INFO", "tfrl")
    with _warnings_once():
        for _ in range(2):
            log.warning("The seed does not repeat.")
            log.warning("--n_step does nothing without --nouse_GAE.")
            log.info("A trial has ended.")
    assert caplog.messages == ["The seed does not repeat.", *["A trial has ended."] * 2]
