"""A test of a stored run, from its flags to its files."""

import contextlib
import dataclasses
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tfrl.config.fields import build_config, flatten_config
from tfrl.config.named_code import check_code_is_trusted
from tfrl.config.schema import ClusterConfig, TestConfig, TesterConfig, TrainConfig
from tfrl.config.stored import read_stored
from tfrl.config.validation import validate_address, validate_device, validate_recording
from tfrl.environment.given import UNNAMED
from tfrl.environment.probe import describe
from tfrl.environment.supervision import Supervision
from tfrl.notices import log
from tfrl.report.pages import INDEX
from tfrl.runtime import preflight, run_folder
from tfrl.runtime.caller import COMMAND_LINE, Caller
from tfrl.runtime.checkpoints import Checkpoint, Checkpoints, describe_choice
from tfrl.runtime.memory_check import check_test_fits
from tfrl.runtime.test_log import TestLog, TestSettings, describe_test
from tfrl.runtime.venue import open_crew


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
    validate_address(test_config.cluster.ray_address)
    if "worker_count" in flags and not test_config.cluster.ray_address:
        log.warning("--worker_count does nothing without --ray_address. Give --thread_count.")
    folder = run_folder.find_run(wanted.log_dir)
    config = read_stored(folder).config
    is_named = wanted.env_type or caller.factory
    unused = {"optimizer": ""} | ({"env_type": ""} if is_named else {})
    check_code_is_trusted(folder, flatten_config(config) | unused, wanted.trust_code)
    checkpoint = Checkpoints(folder).choose(wanted.checkpoint)
    timeout = config.environment.env_timeout if wanted.env_timeout is None else wanted.env_timeout
    environment = dataclasses.replace(
        config.environment,
        env_type=wanted.env_type or config.environment.env_type,
        env_kwargs=config.environment.env_kwargs | wanted.env_kwargs,
        factory=caller.factory,
        env_timeout=timeout,
        env_restarts=0,  # A test that lost episodes would be another test.
    )
    run = dataclasses.replace(config.run, device=wanted.device)
    config = dataclasses.replace(
        config,
        run=run,
        cluster=ClusterConfig(**vars(test_config.cluster)),
        environment=environment,
        recording=test_config.recording,
    )
    supervision = Supervision(environment, interrupt)
    with preflight.watch(supervision):
        return _test(folder, config, wanted, checkpoint, supervision)


def _test(
    folder: Path,
    config: TrainConfig,
    wanted: TesterConfig,
    checkpoint: Checkpoint,
    supervision: Supervision,
) -> dict[str, Any]:
    environment, step = config.environment, checkpoint.global_step
    spec = describe(environment, config.network.parameters_type, training=False)
    preflight.check_fit(config, spec)
    seed = config.run.seed if wanted.seed is None else wanted.seed
    step_cap = wanted.episode_step_cap or config.checkpoints.episode_step_cap
    settings = TestSettings.of(spec, wanted.episode_count, wanted.greedy, seed, step_cap)
    check_test_fits(settings.episode_count, wanted.thread_count, wanted.environment_count)

    log.info(
        f"Testing {describe_choice(wanted.checkpoint, folder, step)}, on {environment.env_type}"
    )
    # An unnamed factory may have changed in ways that its name does not show.
    settings = dataclasses.replace(settings, edited_code=preflight.warn_of_edits(folder, config))
    may_recall = not wanted.redo and not environment.env_type.startswith(UNNAMED)
    if may_recall and (line := TestLog(folder, step, settings).earlier()):
        log.info(f"Already done: {describe_test(line)}")
        log.info(f"  Results  {folder / line['file']}\nAdd --redo to play it again.")
        return line

    with (
        preflight.open_recorder(folder, config.recording, spec, supervision) as recorder,
        open_crew(config, spec, supervision) as crew,
    ):
        from tfrl.algorithms.agent import Agent, make_compiler
        from tfrl.runtime.evaluation import run_test
        from tfrl.runtime.showing import Projector
        from tfrl.runtime.tester import Tester

        agent = Agent(config, spec, make_compiler(config, spec))
        threads = config.cluster.worker_count if crew else wanted.thread_count
        tester = Tester(agent, spec, threads, wanted.environment_count, supervision, crew)
        with contextlib.closing(tester):
            projector = Projector(recorder, config, spec)
            line = run_test(folder, tester, checkpoint.weights, step, settings, projector)
        log.info(f"Result: {describe_test(line)}")
    log.info(f"  Results  {folder / line['file']}")
    log.info(f"  Report   {folder / INDEX}")
    if recorder.latest:
        log.info(f"  Watch    {recorder.latest}")
    return line
