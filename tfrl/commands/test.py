"""`tfrl test`: evaluates a stored checkpoint, and writes the results to the run's folder."""

import contextlib
import dataclasses
import functools
import threading
from collections.abc import Mapping
from typing import Any

from tfrl.algorithms.acting.agent import Agent
from tfrl.algorithms.acting.compiler import make_compiler
from tfrl.commands.estimate import estimate_run
from tfrl.commands.startup import contract, preflight
from tfrl.commands.startup.contract import ParallelCheck
from tfrl.commands.startup.same_task import plays_differently
from tfrl.config.commands import TestConfig, TesterConfig
from tfrl.config.environment import EnvironmentConfig
from tfrl.config.fields import Trait, build_config, flatten_config, format_value
from tfrl.config.run import ClusterConfig
from tfrl.environment.backends.choice import evaluates_in_subprocesses
from tfrl.environment.contract.survey import Neighbours
from tfrl.environment.probe import describe
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.supervisor import Supervisor
from tfrl.evaluation.baselines import Baselines, open_baselines
from tfrl.evaluation.plan import EvalPlan, find_episode, plan_of_test
from tfrl.evaluation.rules.opponents import with_opponents
from tfrl.evaluation.tester import Tester
from tfrl.execution.executors import open_executor
from tfrl.execution.processes.count import Processes, choose_process_count, evaluation_steps
from tfrl.exporting.opponent import pinned_opponents
from tfrl.networks.variables import Weights
from tfrl.report.recording import open_recorder
from tfrl.runs.checkpoints import Checkpoint, Checkpoints, describe_choice
from tfrl.runs.config_file import StoredConfig, read_stored
from tfrl.runs.folder import RunFolder
from tfrl.runs.opening import find_run
from tfrl.runs.settings.memory import check_test_fits
from tfrl.runs.settings.named_code import check_code_is_trusted
from tfrl.runs.settings.schema import TrainConfig
from tfrl.runs.settings.validation import validate_recording
from tfrl.runs.spaces_file import check_spaces_of_run
from tfrl.runs.test_log import TestSettings, describe_test
from tfrl.stats.loggers.tracker import reopened_trackers
from tfrl.system.errors import UserError
from tfrl.system.files import jsonable
from tfrl.system.imports import is_available
from tfrl.system.messages import log
from tfrl.system.seeds import Purpose
from tfrl.system.tensorflow_setup import claim_device
from tfrl.training.caller import COMMAND_LINE, Caller

_THREADS = 2
_CODE_OF_TESTS = Trait.ENVIRONMENT_CODE | Trait.POLICY_CODE


def test_run(
    flags: Mapping[str, Any],
    interrupt: threading.Event | None = None,
    caller: Caller = COMMAND_LINE,
) -> dict[str, Any]:
    """Tests a checkpoint. Returns its line of statistics."""
    test_config = build_config(TestConfig, flags)
    validate_recording(test_config.recording)
    options = test_config.tester
    if "worker_count" in flags and not test_config.cluster.ray_address:
        log.warning("--worker_count does nothing without --ray_address. Give --thread_count.")
    folder = find_run(options.log_dir)
    stored = read_stored(folder)
    config = stored.located().for_acting()
    is_named = options.env_type or caller.factory
    unnamed = flatten_config(config) | ({"env_type": ""} if is_named else {})
    check_code_is_trusted(folder, unnamed, options.trust_code, _CODE_OF_TESTS)
    if options.episode_seed is not None and (options.baselines or options.episode_count):
        raise UserError("--episode_seed plays one episode. Drop --baselines and --episode_count.")
    options = _with_rules_of_run(options, folder, config)
    checkpoint = Checkpoints(folder).choose(options.checkpoint)
    _check_data_is_unseen(config, options)

    given = {name: getattr(options, name) for name in ("env_timeout", "strict_contract")}
    config = config.with_flags(device=options.device).with_environment(
        env_type=options.env_type or config.environment.env_type,
        factory=caller.factory,
        env_restarts=0,  # A test that lost episodes would be another test.
        **{name: value for name, value in given.items() if value is not None},
    )
    cluster = ClusterConfig(**vars(test_config.cluster))
    config = dataclasses.replace(config, cluster=cluster, recording=test_config.recording)
    supervisor = Supervisor(config.environment, interrupt)
    claim_device(options.device)
    with supervisor.watch(), pinned_opponents():
        if config.environment.is_absent:
            return estimate_run(folder, config, options, checkpoint, supervisor)
        return _test(stored, config, options, checkpoint, supervisor)


def _with_rules_of_run(
    options: TesterConfig, folder: RunFolder, config: TrainConfig
) -> TesterConfig:
    """Takes the baselines and opponents of training, where the test has none of its own."""
    if options.baselines is None and options.episode_seed is None:
        entries = tuple(filter(is_available, config.checkpoints.baselines))
        check_code_is_trusted(folder, {"baselines": entries}, options.trust_code)
        options = dataclasses.replace(options, baselines=entries)
    if options.opponent is None:
        entries = tuple(filter(is_available, config.opponents))
        if len(entries) < len(config.opponents):
            if not entries:
                raise UserError(
                    "This run's opponents came from a Python program. Pass them again as "
                    "'opponent', or give --opponent=random."
                )
            log.warning("An opponent from a Python program is left out. Pass it as 'opponent'.")
        check_code_is_trusted(folder, {"validation_opponents": entries}, options.trust_code)
        options = dataclasses.replace(options, opponent=entries)
    return options


def _check_data_is_unseen(config: TrainConfig, options: TesterConfig) -> None:
    held_out = config.checkpoints.validation_env_kwargs
    is_chosen = options.checkpoint == "best" and options.episode_seed is None
    if is_chosen and config.tests_on_validation_data and not held_out.keys() & options.env_kwargs:
        raise UserError(
            f"The best checkpoint was chosen by validating on {format_value(held_out)}, "
            "so a test on the same data would flatter it. Override that with --env_kwargs. If it "
            "sets only the task's rules, and names no held-out data, give it again as --env_kwargs."
        )


def _test(
    stored: StoredConfig,
    config: TrainConfig,
    options: TesterConfig,
    checkpoint: Checkpoint,
    supervisor: Supervisor,
) -> dict[str, Any]:
    folder, step = stored.folder, checkpoint.global_step
    seed = config.run.seed if options.seed is None else options.seed
    spec = _spec_to_play(config, options, seed)
    environment = spec.config
    remedy = "Test it in the spaces that it trained in, or train a new run."
    check_spaces_of_run(folder, config, spec, remedy)
    preflight.check_compatible(config, spec)
    neighbours = contract.neighbours_of(config, options.environment_count or 2)
    spec, findings = contract.examine(spec, neighbours, supervisor)
    contract.report(spec, findings)
    parallel = ParallelCheck(spec, supervisor)
    spec = parallel.with_safe_pictures(config.recording)
    spec = with_opponents(spec, options.opponent or (), "opponent", options.trust_code)
    if spec.opponent_names:  # They may share something too.
        parallel = ParallelCheck(spec, supervisor)

    step_cap = options.episode_step_cap or config.checkpoints.episode_step_cap
    count = options.episode_count if options.episode_seed is None else 1
    settings = TestSettings.of(spec, count, options.greedy, seed, step_cap)
    max_environments = options.environment_count
    is_isolated = evaluates_in_subprocesses(environment)
    if max_environments is None and is_isolated:
        max_environments = config.run.environment_count  # Each costs a process.
    is_local = is_isolated and not config.cluster.ray_address
    check_test_fits(
        settings.episode_count, options.thread_count or _THREADS, max_environments, is_local
    )

    log.info(
        f"Testing {describe_choice(options.checkpoint, folder, step)}, on {environment.env_type}"
    )
    if environment.env_kwargs:
        log.info(f"  With --env_kwargs={format_value(environment.env_kwargs)}")
    edited = preflight.warn_of_edits(folder, config, _CODE_OF_TESTS)
    if environment == config.environment and not spec.items and plays_differently(folder, spec):
        log.warning("The environment has changed since this run trained on it.")
        edited["environment"] = spec.fingerprint
    named = {"env_type": settings.env_type, "env_kwargs": settings.env_kwargs}
    as_stored = stored.same_paths(named)  # The same test, from any working folder.
    settings = dataclasses.replace(settings, edited_code=edited, **as_stored)
    threads, process_count = _threads_and_processes(
        config, options, spec, settings.episode_count, max_environments, parallel
    )
    if process_count:
        log.info(f"  Worker processes: {process_count}")

    tracked = jsonable(flatten_config(stored.config, Trait.NOT_STORED))
    with (
        reopened_trackers(tracked, folder) as track,
        open_recorder(
            folder, config.recording, config.agent.make_network, spec, supervisor
        ) as recorder,
        open_executor(config, spec, supervisor, Processes(process_count)) as executor,
    ):
        recorder.on_file = track
        rules = open_baselines(options.baselines or (), spec, options.greedy, options.trust_code)
        plan = plan_of_test(spec, settings, step)
        baselines = functools.cache(lambda: Baselines(rules, spec, plan, supervisor))
        agent = Agent(config.agent, spec, make_compiler(config.agent, spec))
        tester = Tester(
            agent, spec, threads, max_environments, executor.make_eval_workers, recorder
        )
        with contextlib.closing(tester):
            if options.episode_seed is not None:
                line = _replay(tester, checkpoint.weights, plan, options.episode_seed)
            else:
                compared = baselines if rules else None
                line = tester.test(
                    folder, checkpoint.weights, step, settings, compared, overwrites=options.redo
                )
                track(folder.results_of(line))
                log.info(f"Result: {describe_test(line)}")
                log.info(f"  Results  {folder.results_of(line)}")
    log.info(f"  Report   {folder.report}")
    if recorder.latest:
        log.info(f"  Watch    {recorder.latest}")
    if rules:
        baselines().raise_failures()
    return line


def _threads_and_processes(
    config: TrainConfig,
    options: TesterConfig,
    spec: EnvironmentSpec,
    episode_count: int,
    max_environments: int | None,
    parallel: ParallelCheck,
) -> tuple[int, int]:
    """Those that the flags ask for, or else as many as pay and change no episode."""
    threads, most = options.thread_count, min(max_environments or episode_count, episode_count)
    wanted = 0 if config.cluster.ray_address else options.process_count
    steps = evaluation_steps(spec, episode_count)
    processes = choose_process_count(wanted, config.agent, spec, steps, most)
    if most > 1 and not (spec.interference or spec.depends_on_history):
        parallel.check_flags(config.cluster, threads or 1, wanted or 0)
        if wanted is None and processes > 1:
            processes = processes if parallel.allows(Neighbours.OTHER_PROCESSES) else 0
            threads = threads or 1
        is_local = not (processes or config.cluster.ray_address)
        if threads is None and is_local and not evaluates_in_subprocesses(spec.config):
            threads = _THREADS if parallel.allows(Neighbours.SAME_PROCESS) else 1
    if config.cluster.ray_address:
        return config.cluster.worker_count, 0
    return max(threads or _THREADS, processes), processes


def _spec_to_play(config: TrainConfig, options: TesterConfig, seed: int) -> EnvironmentSpec:
    """The test's environment, or validation's for one of its episodes, with --env_kwargs on top."""

    def described(environment: EnvironmentConfig, training: bool) -> EnvironmentSpec:
        arguments = environment.env_kwargs | options.env_kwargs
        environment = dataclasses.replace(environment, env_kwargs=arguments)
        return describe(environment, config.network.parameters_type, training)

    spec = described(config.evaluated_environment, training=False)
    if options.episode_seed is not None:
        purpose = find_episode(spec, options.episode_seed, seed)[0].purpose
        has_own_data = spec.items or config.checkpoints.test_env_kwargs is not None
        if purpose is not Purpose.TEST and has_own_data:
            spec = described(config.validation_environment, training=True)
    return config.agent.acting_in(spec)


def _replay(tester: Tester, weights: Weights, plan: EvalPlan, seed: int) -> dict[str, Any]:
    """Plays the episode with this seed. It counts as no test, so it is in no test's files."""
    episodes, number = find_episode(tester.spec, seed, plan.episodes.run_seed)
    if episodes.purpose not in (Purpose.TEST, Purpose.VALIDATION):
        log.warning(
            f"{seed} is the seed of no test's or validation's episode, so this is a new one."
        )
    row = tester.show_one(weights, dataclasses.replace(plan, episodes=episodes), number)
    log.info(f"Seed {seed}: return {row['extrinsic_reward']:.5g} in {row['step']:,} steps")
    if not tester.spec.replays_exactly:
        log.warning("This environment does not repeat itself, so the episode may have differed.")
    return row
