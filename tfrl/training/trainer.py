"""Builds the parts of a training run, restores them from a checkpoint, and saves on failure."""

import contextlib
from typing import Any

from tfrl.algorithms.acting.agent import Agent
from tfrl.environment.control import Calls, EnvironmentCall
from tfrl.environment.episodes import EpisodePlan, EpisodeSource
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.supervisor import FAULTS, Supervisor, report_hang
from tfrl.evaluation.tester import Tester
from tfrl.experience.replay.store import ReplayStore
from tfrl.runs.checkpoints import Checkpoint, Checkpoints
from tfrl.runs.config_file import write_config
from tfrl.runs.folder import RunFolder
from tfrl.runs.initialization import check_weights_fit
from tfrl.runs.loop_state import State, state_settings
from tfrl.runs.settings.named_code import flags_to_reopen
from tfrl.runs.settings.schema import TrainConfig
from tfrl.runs.spaces_file import write_spaces
from tfrl.runs.test_log import set_aside_tests_after
from tfrl.runs.training_logs import mark_undone
from tfrl.stats.recorder import EpisodeRecorder
from tfrl.system.errors import EnvironmentHung, Interrupted, UserError
from tfrl.system.global_generators import seeded_globals
from tfrl.system.messages import log
from tfrl.system.processes.child import is_child
from tfrl.system.seeds import Purpose
from tfrl.system.watchdog import Watchdog
from tfrl.training.agents.global_agent import Snapshot
from tfrl.training.agents.off_policy_agent import make_global_agent
from tfrl.training.checkpoint_manager import CheckpointManager, CheckpointObservers
from tfrl.training.demonstrations.cloning import Cloning
from tfrl.training.demonstrations.run_demonstrations import RunDemonstrations
from tfrl.training.executor import Executor
from tfrl.training.loop import TrainingLoop
from tfrl.training.monitor import Diverged, Monitor
from tfrl.training.update_hook import Hook, HookRunner, HookState
from tfrl.training.worker_group import WorkerGroup
from tfrl.training.workers import Worker, WorkerAssignment


class Trainer(contextlib.ExitStack):
    """Sets up and runs training. Only it sees the whole config; each part gets its own settings."""

    def __init__(
        self,
        folder: RunFolder,
        config: TrainConfig,
        spec: EnvironmentSpec,
        supervisor: Supervisor,
        initial: Checkpoint | None,
        demonstrations: RunDemonstrations | None,
        hook: Hook | None,
    ) -> None:
        """Builds the networks, and writes nothing."""
        super().__init__()
        self._demonstrations, self._hook = demonstrations, hook
        self._cloning: Cloning | None = None
        self._is_initialized = initial is not None
        self._folder, self._config, self._supervisor = folder, config, supervisor
        self._global_agent = agent = make_global_agent(config.agent, spec)
        if initial:
            source = config.run.initialize_from
            new_blocks = check_weights_fit(agent.inheritable, initial.weights, source)
            agent.initialize_from(initial.weights)
            note = f" New: {', '.join(new_blocks)}." if new_blocks else ""
            log.info(f"  Weights from step {initial.global_step:,} of {source}.{note}")

    def open(
        self,
        checkpoints: Checkpoints,
        backend: str,
        recorder: EpisodeRecorder,
        observers: CheckpointObservers,
        executor: Executor,
    ) -> None:
        """Restores the latest checkpoint, starts the workers and writes the run's config.

        Call it with the folder locked: another trainer may have saved since the run was planned.
        """
        folder, config, agent = self._folder, self._config, self._global_agent
        store = executor.make_store(agent.config, agent.spec) if agent.config.has_store else None
        if resumed := checkpoints.latest(with_replay=store is not None):
            agent.restore(Snapshot(resumed.global_step, resumed.update_count, resumed.weights))
            if store is not None:
                checkpoints.load_replay(resumed, store)
        collected_step, state = (resumed.collected_step, resumed.state) if resumed else (0, {})
        if not resumed:
            recorder.input_ranges.clear()
        if self._demonstrations:
            self._cloning = self._demonstrations.prepare(agent, resumed, self._is_initialized)
            self._demonstrations.add_to(recorder.input_ranges)
        hook_state = HookState.of(state)
        workers, self._groups = [], []
        if not self._cloning:
            assignments = self._assignments(backend, recorder, collected_step, hook_state.calls)
            workers = executor.make_workers(agent, assignments)
            self._groups = self._group(workers, store)
            self._restore_loop(state)

        folder.with_disk_space(lambda: write_config(folder, config, agent.global_step))
        folder.with_disk_space(lambda: write_spaces(folder, agent.spec))
        if self._demonstrations:
            self._demonstrations.save()
        if observers.baselines:
            observers.baselines.start(agent.global_step)
        checkpoints.set_aside_after(agent.global_step)
        mark_undone(folder, agent.global_step, collected_step)
        set_aside_tests_after(folder, agent.global_step)

        def make_tester(evaluated: Agent, spec: EnvironmentSpec) -> Tester:
            counts = config.worker_count, config.run.environment_count
            return Tester(evaluated, spec, *counts, executor.make_eval_workers, recorder)

        def release_environments() -> None:
            for worker in workers:
                worker.manager.release_environments()

        can_pause = len(self._groups) <= 1 and not (
            config.cluster.ray_address or config.run.overlap
        )
        self._checkpoints = CheckpointManager(
            folder,
            config.checkpoints,
            config.save_interval,
            agent,
            store,
            observers,
            make_tester,
            release_environments if can_pause else None,
            self._supervisor,
        )
        self.callback(self._checkpoints.close)
        if self._cloning:
            self._cloning.before_playing = self._checkpoints.close
        self._monitor = Monitor(
            folder,
            config.statistics,
            agent,
            recorder,
            self._checkpoints,
            observers.loggers,
            self._loop_state,
            resumed,
            HookRunner(self._hook, self._control, hook_state),
        )
        self._loop = TrainingLoop(agent, self._groups, self._monitor, self._supervisor)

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
            raise
        except (*FAULTS, Interrupted, KeyboardInterrupt, OSError) as error:
            self._supervisor.failed.set()
            self._save()
            if isinstance(error, EnvironmentHung) and interrupt.is_set():
                raise Interrupted from None
            raise

    def _train(self) -> bool:
        """Returns whether it stopped early, for lack of progress."""
        if self._cloning:
            return self._cloning.run(self._monitor)
        self._loop.run()
        return False

    def _control(self, call: EnvironmentCall) -> list[Any]:
        if not self._groups:
            raise UserError("BC has no training environments for a hook to reach.")
        return [answer for group in self._groups for answer in group.control(call)]

    def _assignments(
        self, backend: str, recorder: EpisodeRecorder, collected_step: int, calls: Calls
    ) -> list[WorkerAssignment]:
        config, recording = self._config, self._config.recording
        # Each episode takes at least one step, so no earlier episode has this index or a higher.
        first = collected_step and collected_step + config.run.environment_count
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
        if self._cloning:
            return {"cloning": self._cloning.state()}, False
        if self._global_agent.config.is_asynchronous:
            return {}, False
        (group,) = self._groups
        is_interim = bool(group.replay and group.replay.has_updates_due)
        return {"shape": state_settings(self._config), "team": group.state()}, is_interim

    def _restore_loop(self, state: State) -> None:
        if "team" not in state:
            return
        now = state_settings(self._config)
        before = {"overlap": False} | state["shape"]
        if changed := [name for name, value in before.items() if now[name] != value]:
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
            hint = f" Resume with {flags_to_reopen(self._folder, self._config)}"
            hint += f" --ray_address={cluster.ray_address}" if cluster.names_a_host else ""
            log.info(
                f"Saved at step {step:,}.{'' if is_child() else hint}"
            )  # A child process leaves the hint to its parent.

    def _save_after_hang(self, error: EnvironmentHung) -> None:
        """Saves and gives up, from the watchdog, when a hung environment blocks the loop."""
        self._supervisor.failed.set()
        self._save()
        report_hang(error)
