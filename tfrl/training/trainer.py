"""Builds the parts of a training run, restores them from a checkpoint, and saves on failure."""

import contextlib
from collections.abc import Callable
from typing import Any

from tfrl.algorithms.acting.agent import Agent
from tfrl.algorithms.acting.compiler import make_compiler
from tfrl.environment.control import Calls, EnvironmentCall
from tfrl.environment.episodes import EpisodePlan, EpisodeSource
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.supervisor import FAULTS, Supervisor, report_hang
from tfrl.evaluation.tester import Tester
from tfrl.experience.replay.store import ReplayStore
from tfrl.runs.checkpoints import Checkpoint
from tfrl.runs.config_file import write_config
from tfrl.runs.initialization import check_weights_fit
from tfrl.runs.loop_state import State, state_settings
from tfrl.runs.settings.named_code import flags_to_reopen
from tfrl.runs.settings.schema import TrainConfig
from tfrl.runs.spaces_file import write_spaces
from tfrl.runs.test_log import set_aside_tests_after
from tfrl.runs.training_logs import mark_undone
from tfrl.system.errors import EnvironmentHung, Interrupted, UserError
from tfrl.system.global_generators import seeded_globals
from tfrl.system.messages import log
from tfrl.system.processes.child import is_child
from tfrl.system.seeds import Purpose
from tfrl.system.watchdog import Watchdog
from tfrl.training.agents.global_agent import Snapshot, make_global_agent
from tfrl.training.caller import Hook, HookRunner
from tfrl.training.checkpoint_manager import CheckpointManager, Outputs
from tfrl.training.demonstrations.cloning import Cloning
from tfrl.training.demonstrations.fitting import Fitting
from tfrl.training.demonstrations.run_demonstrations import RunDemonstrations
from tfrl.training.evaluations import Evaluations, Testers
from tfrl.training.loop import train
from tfrl.training.monitor import Diverged, Monitor
from tfrl.training.validation import EpisodeValidator, Validator
from tfrl.training.worker_group import WorkerGroup
from tfrl.training.workers import Executor, Worker, WorkerAssignment


class Trainer(contextlib.ExitStack):
    """Sets up and runs training. Only it sees the whole config; each part gets its own settings."""

    def __init__(
        self,
        config: TrainConfig,
        spec: EnvironmentSpec,
        supervisor: Supervisor,
        initial: Checkpoint | None,
        demonstrations: RunDemonstrations | None,
        outputs: Outputs,
    ) -> None:
        """Builds the networks, and writes nothing."""
        super().__init__()
        self._config, self._supervisor, self._outputs = config, supervisor, outputs
        self._demonstrations = demonstrations
        self._offline: Cloning | Fitting | None = None
        self._groups: list[WorkerGroup] = []
        self._is_initialized = initial is not None
        self._global_agent = agent = make_global_agent(config.agent, spec)
        if initial:
            source = config.run.initialize_from
            new_blocks = check_weights_fit(agent.inheritable, initial.weights, source)
            agent.initialize_from(initial.weights)
            note = f" New: {', '.join(new_blocks)}." if new_blocks else ""
            log.info(f"  Weights from step {initial.global_step:,} of {source}.{note}")

    def open(
        self,
        executor: Executor,
        backend: str,
        evaluations: Evaluations | Callable[[Agent], Validator],
        hook: Hook | None,
    ) -> None:
        """Restores the latest checkpoint, starts the workers and writes the run's config.

        Call it with the folder locked: another trainer may have saved since the run was planned.
        evaluations: without an environment, what makes a validator for a spare agent.
        """
        config, agent, outputs = self._config, self._global_agent, self._outputs
        store = executor.make_store(agent.config, agent.spec) if agent.config.has_store else None
        resumed = self._restore_agent(store)
        collected_step, state = (resumed.collected_step, resumed.state) if resumed else (0, {})
        if self._demonstrations:
            self._offline = self._demonstrations.prepare(agent, resumed, self._is_initialized)
            self._demonstrations.add_to(outputs.recorder.input_ranges)
        runner = HookRunner(hook, self._control, state)
        if not self._offline:
            assignments = self._assignments(backend, collected_step, runner.calls)
            self._groups = self._group(executor.make_workers(agent, assignments), store)
            self._restore_loop(state)
        self._write_start(collected_step)
        evaluated = Agent(agent.config, agent.spec, agent.compiler)
        validator = (
            self._open_testers(executor, evaluations, evaluated, backend)
            if isinstance(evaluations, Evaluations)
            else evaluations(evaluated)
        )
        self._checkpoints = CheckpointManager(
            agent, store, config.save_interval, outputs, config.checkpoints, validator
        )
        self._monitor = Monitor(
            config.statistics, agent, outputs, self._checkpoints, runner, self._loop_state, resumed
        )

    @property
    def global_step(self) -> int:
        return self._global_agent.global_step

    def run(self, watchdog: Watchdog) -> None:
        """Trains to the end. An interruption, or an environment or disk failure, saves first."""
        interrupt = self._supervisor.interrupt
        watchdog.on_unrecoverable_hang = self._save_after_hang
        try:
            # For environments that draw from global generators too rarely for the survey.
            with seeded_globals(self._config.run.seed << 32 | self.global_step % (1 << 32)):
                has_converged = self._train()
            if interrupt.is_set():
                raise Interrupted
            self._monitor.finish(has_converged)
        except Diverged:
            self._monitor.settle_validation()
            raise
        except (*FAULTS, Interrupted, KeyboardInterrupt, OSError) as error:
            self._supervisor.failed.set()
            self._save()
            if isinstance(error, EnvironmentHung) and interrupt.is_set():
                raise Interrupted from None
            raise

    def _restore_agent(self, store: ReplayStore | None) -> Checkpoint | None:
        checkpoints = self._outputs.checkpoints
        if not (resumed := checkpoints.latest(with_replay=store is not None)):
            self._outputs.recorder.input_ranges.clear()
            return None
        snapshot = Snapshot(resumed.global_step, resumed.update_count, resumed.weights)
        self._global_agent.restore(snapshot)
        if store is not None:
            checkpoints.load_replay(resumed, store)
        return resumed

    def _write_start(self, collected_step: int) -> None:
        """Writes what the run starts from, and sets aside whatever came after that."""
        folder, step = self._outputs.folder, self.global_step
        folder.with_disk_space(lambda: write_config(folder, self._config, step))
        folder.with_disk_space(lambda: write_spaces(folder, self._global_agent.spec))
        if self._demonstrations:
            self._demonstrations.save()
        self._outputs.checkpoints.set_aside_after(step)
        mark_undone(folder, step, collected_step)
        set_aside_tests_after(folder, step)

    def _open_testers(
        self, executor: Executor, evaluations: Evaluations, evaluated: Agent, backend: str
    ) -> Validator:
        config, agent, outputs = self._config, self._global_agent, self._outputs
        evaluations.write_baselines(outputs.folder, self.global_step)

        def tester(spec: EnvironmentSpec) -> Tester:
            counts, own = (config.worker_count, config.run.environment_count), evaluated
            if spec.actions.choice_sizes != agent.spec.actions.choice_sizes:  # Longer sets.
                own = Agent(agent.config, spec, make_compiler(agent.config, spec))
            return Tester(own, spec, *counts, executor.make_eval_workers, self._outputs.recorder)

        def release_environments() -> None:
            for group in self._groups:
                for worker in group.workers:
                    worker.manager.release_environments()

        never_pauses = len(self._groups) > 1 or config.cluster.ray_address or config.run.overlap
        # A graph world resumes exactly, so a stop must not cut off a validation that lags behind.
        may_lag = len(self._groups) == 1 and backend != "graph" and not self._outputs.listener
        testers = Testers(
            tester(evaluations.validation_spec),
            tester(evaluations.test_spec) if evaluations.test_spec else None,
            None if never_pauses else release_environments,
            takes_turns=bool(agent.spec.interference),
            has_own_processes=may_lag and executor.only_evaluates_elsewhere,
        )
        self.callback(testers.close)
        if isinstance(self._offline, Cloning):
            self._offline.before_playing = testers.close
        given = outputs.folder, outputs.loggers, self._supervisor, config.run.max_timestep
        return EpisodeValidator(evaluations, testers, *given)

    def _train(self) -> bool:
        """Returns whether it stopped early, for lack of progress."""
        agent, offline, supervisor = self._global_agent, self._offline, self._supervisor
        while self._groups and agent.global_step < agent.config.warmup_steps:
            if supervisor.is_stopping:
                break
            for group in self._groups:
                group.warm_up(self._monitor)
            for group in self._groups:
                group.sync()
        train(agent, [offline] if offline else self._groups, self._monitor, supervisor)
        return bool(offline and not supervisor.is_stopping and offline.finish())

    def _control(self, call: EnvironmentCall) -> list[Any]:
        if not self._groups:
            raise UserError(
                f"{self._config.choice.name} has no training environments for a hook to reach."
            )
        return [answer for group in self._groups for answer in group.control(call)]

    def _assignments(
        self, backend: str, collected_step: int, calls: Calls
    ) -> list[WorkerAssignment]:
        config, recording, recorder = self._config, self._config.recording, self._outputs.recorder
        # Each episode takes at least one step, so no earlier episode has this index or a higher.
        first = collected_step + config.run.environment_count if collected_step else 0
        source = EpisodeSource(
            EpisodePlan(config.run.seed, Purpose.TRAINING, self._global_agent.spec.items, first),
            config.run.environment_count,
            live_probability=recording.show_probability if recorder.captures_live else 0.0,
            max_frames=recording.max_gif_frames,
            calls=calls,
        )
        keeps_traces = recording.show_episodes != "none"
        return [
            WorkerAssignment(thread, environments, backend, source, self.global_step, keeps_traces)
            for thread, environments in enumerate(config.worker_environments)
        ]

    def _group(self, workers: list[Worker], store: ReplayStore | None) -> list[WorkerGroup]:
        config, agent, failed = self._config, self._global_agent, self._supervisor.failed
        shown = self._demonstrations.episodes if self._demonstrations else []
        if config.threads_learn:
            groups = [WorkerGroup(agent, [each], store, None, failed, shown) for each in workers]
        else:
            lag = config.cluster.max_policy_lag if agent.config.is_asynchronous else None
            groups = [WorkerGroup(agent, workers, store, lag, failed, shown)]
        for group in groups:
            self.callback(group.close)
        return groups

    def _loop_state(self) -> tuple[State, bool]:
        """The loop's state, and whether replay updates are pending.

        The state is empty in asynchronous training, whose workers never all pause at the same time.
        """
        if self._offline:
            return {"cloning": self._offline.state()}, False
        if self._global_agent.config.is_asynchronous:
            return {}, False
        (group,) = self._groups
        is_interim = bool(group.replay and group.replay.has_updates_due)
        return {"shape": state_settings(self._config), "team": group.state()}, is_interim

    def _restore_loop(self, state: State) -> None:
        if "team" not in state:
            return
        now = state_settings(self._config)
        if changed := [name for name, value in state["shape"].items() if now[name] != value]:
            log.info(f"  Episodes and waiting steps start afresh, since {changed[0]} has changed.")
        else:
            self._groups[0].restore(state["team"])

    def _save(self) -> None:
        try:
            self._monitor.save_now()
        except OSError as error:  # It must not hide the original error.
            log.warning(f"The latest steps could not be written: {error.strerror}.")
        if step := self._checkpoints.saved_step:
            cluster = self._config.cluster
            hint = f" Resume with {flags_to_reopen(self._outputs.folder, self._config)}"
            hint += f" --ray_address={cluster.ray_address}" if cluster.names_a_host else ""
            # A child process leaves the hint to its parent.
            log.info(f"Saved at step {step:,}.{'' if is_child() else hint}")

    def _save_after_hang(self, error: EnvironmentHung) -> None:
        """Saves and gives up, from the watchdog, when a hung environment blocks the loop."""
        self._supervisor.failed.set()
        self._save()
        report_hang(error)
