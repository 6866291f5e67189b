"""A test of a stored run, from its flags to its files."""

import contextlib
import dataclasses
import threading
from collections.abc import Mapping
from typing import Any

from tfrl.config.fields import build_config
from tfrl.config.schema import TestConfig
from tfrl.config.stored import read_stored
from tfrl.config.validation import validate_device, validate_recording
from tfrl.environment.given import UNNAMED
from tfrl.environment.probe import describe
from tfrl.notices import log
from tfrl.report.pages import INDEX
from tfrl.runtime import preflight, run_folder
from tfrl.runtime.caller import COMMAND_LINE, Caller
from tfrl.runtime.checkpoints import Checkpoints, describe_choice
from tfrl.runtime.test_log import TestLog, TestSettings, describe_test


def test_run(
    flags: Mapping[str, Any],
    interrupt: threading.Event | None = None,
    caller: Caller = COMMAND_LINE,
) -> dict[str, Any]:
    """Returns the test's line of statistics."""
    test_config = build_config(TestConfig, flags)
    validate_recording(test_config.recording)
    wanted = test_config.tester
    validate_device(wanted.device)
    folder = run_folder.find_run(wanted.log_dir)
    config = read_stored(folder).config
    checkpoint = Checkpoints(folder).choose(wanted.checkpoint)
    step = checkpoint.global_step
    environment = dataclasses.replace(
        config.environment,
        env_type=wanted.env_type or config.environment.env_type,
        env_kwargs=config.environment.env_kwargs | wanted.env_kwargs,
        factory=caller.factory,
    )
    run = dataclasses.replace(config.run, device=wanted.device)
    config = dataclasses.replace(
        config, run=run, environment=environment, recording=test_config.recording
    )
    spec = describe(environment, config.network.parameters_type, training=False)
    preflight.check_fit(config, spec)
    seed = config.run.seed if wanted.seed is None else wanted.seed
    step_cap = wanted.episode_step_cap or config.checkpoints.episode_step_cap
    settings = TestSettings.of(spec, wanted.episode_count, wanted.greedy, seed, step_cap)

    log.info(
        f"Testing {describe_choice(wanted.checkpoint, folder, step)}, on {environment.env_type}"
    )
    # An unnamed factory may have changed in ways that its name does not show.
    may_recall = not wanted.redo and not environment.env_type.startswith(UNNAMED)
    if may_recall and (line := TestLog(folder, step, settings).earlier()):
        log.info(f"Already done: {describe_test(line)}")
        log.info(f"  Results  {folder / line['file']}\nAdd --redo to play it again.")
        return line

    with preflight.open_recorder(folder, config.recording, spec) as recorder:
        preflight.load_tensorflow(config, spec)
        from tfrl.algorithms.agent import Agent, make_compiler
        from tfrl.runtime.evaluation import run_test
        from tfrl.runtime.showing import Projector
        from tfrl.runtime.tester import Tester

        agent = Agent(config, spec, make_compiler(config, spec))
        tester = Tester(
            agent,
            spec,
            wanted.thread_count,
            wanted.environment_count,
            interrupt or threading.Event(),
        )
        with contextlib.closing(tester):
            projector = Projector(recorder, config, spec)
            line = run_test(folder, tester, checkpoint.weights, step, settings, projector)
        log.info(f"Result: {describe_test(line)}")
    log.info(f"  Results  {folder / line['file']}")
    log.info(f"  Report   {folder / INDEX}")
    if recorder.latest:
        log.info(f"  Watch    {recorder.latest}")
    return line
