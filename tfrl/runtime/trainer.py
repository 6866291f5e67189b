"""One process's stretch of a run: its parts, opened from a checkpoint and saved however it ends."""

import contextlib
import multiprocessing
from pathlib import Path
from typing import TYPE_CHECKING

from tfrl.algorithms.agent import make_compiler
from tfrl.algorithms.global_agent import Snapshot
from tfrl.algorithms.off_policy import make_global_agent
from tfrl.config.named_code import flags_to_reopen
from tfrl.config.schema import TrainConfig
from tfrl.config.stored import write_config
from tfrl.environment.backends.in_process import Season
from tfrl.environment.episodes import EpisodePlan
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.stored_spaces import write_spaces
from tfrl.environment.supervision import FAULTS, Supervision
from tfrl.errors import EnvironmentHung, Interrupted
from tfrl.experience.store_layout import make_store
from tfrl.notices import log
from tfrl.runtime import preflight
from tfrl.runtime.caller import Onlookers
from tfrl.runtime.checkpoints import Checkpoint, Checkpoints
from tfrl.runtime.initialization import take_weights
from tfrl.runtime.loop import TrainingLoop
from tfrl.runtime.milestones import Milestones
from tfrl.runtime.monitor import Diverged, Monitor
from tfrl.runtime.showing import Projector
from tfrl.runtime.team import form_teams, restore_teams
from tfrl.runtime.workers import hire_workers
from tfrl.seeds import Purpose
from tfrl.stats.disk import with_room
from tfrl.stats.episode_folders import mark_undone
from tfrl.stats.recorder import EpisodeRecorder
from tfrl.watchdog import Watchdog

if TYPE_CHECKING:
    from tfrl.cluster.crew import Crew


class Trainer(contextlib.ExitStack):
    def __init__(
        self,
        folder: Path,
        config: TrainConfig,
        spec: EnvironmentSpec,
        supervision: Supervision,
        initial: Checkpoint | None,
    ) -> None:
        """Builds the networks, and writes nothing."""
        super().__init__()
        self._folder, self._supervision = folder, supervision
        self._master = make_global_agent(config, spec, make_compiler(config, spec))
        if initial:
            source = config.run.initialize_from
            fresh = take_weights(self._master.network.variables, initial.weights, source)
            rest = f" New: {', '.join(fresh)}." * bool(fresh)
            log.info(f"  Weights from step {initial.global_step:,} of {source}.{rest}")

    def open(
        self,
        checkpoints: Checkpoints,
        backend: str,
        recorder: EpisodeRecorder,
        onlookers: Onlookers,
        crew: "Crew | None",
    ) -> None:
        """With the folder claimed, since another trainer may have gone on since the first look."""
        folder, master, supervision = self._folder, self._master, self._supervision
        config, spec, store = master.config, master.spec, None
        if config.has_store:
            store = (
                crew.store()
                if crew and config.cluster.ray_replay_actor
                else make_store(config, spec)
            )
        if resumed := checkpoints.latest(with_replay=store is not None):
            master.restore(Snapshot(resumed.global_step, resumed.update_count, resumed.weights))
            if store is not None:
                checkpoints.load_replay(resumed, store)
        collected_step = resumed.collected_step if resumed else 0
        projector = Projector(recorder, config, spec)
        season = self._season(projector, collected_step)
        if crew:
            workers = crew.hire_workers(master, backend, season)
        else:
            workers = hire_workers(master, backend, season, supervision, self)
        teams = form_teams(master, workers, store)
        for team in teams:
            self.callback(team.close)
        restore_teams(config, teams, resumed.state if resumed else {})

        with_room(folder, lambda: write_config(folder, config, master.global_step))
        with_room(folder, lambda: write_spaces(folder, spec))
        checkpoints.set_aside_after(master.global_step)
        mark_undone(folder, collected_step)
        self._milestones = Milestones(
            folder, master, store, projector, onlookers, supervision, crew
        )
        self.callback(self._milestones.close)
        self._monitor = Monitor(folder, master, projector, self._milestones, teams, resumed)
        self.callback(self._monitor.close)
        self._loop = TrainingLoop(master, teams, self._monitor, supervision)

    def run(self, watchdog: Watchdog) -> None:
        interrupt, watchdog.rescue = self._supervision.interrupt, self._rescue
        try:
            self._loop.run()
            if interrupt.is_set():
                raise Interrupted
            self._monitor.finish()
        except Diverged:
            raise
        except (*FAULTS, Interrupted, KeyboardInterrupt, OSError) as error:
            self._supervision.failed.set()
            self._save()
            if isinstance(error, EnvironmentHung) and interrupt.is_set():
                raise Interrupted from None
            raise

    def _season(self, projector: Projector, collected_step: int) -> Season:
        config, recorder = self._master.config, projector.recorder
        # Episodes take at least a step each, so their numbers so far lie below this one.
        first = collected_step and collected_step + config.run.environment_count
        return Season(
            EpisodePlan(config.run.seed, Purpose.TRAINING, self._master.spec.dataset_size, first),
            config.run.environment_count,
            live_probability=projector.probability if recorder.films_live else 0.0,
            max_frames=config.recording.max_gif_frames,
        )

    def _save(self) -> None:
        try:
            self._monitor.save_now()
        except OSError as error:  # It must not hide what led here.
            log.warning(f"The latest steps could not be written: {error.strerror}.")
        if step := self._milestones.saved_step:
            config = self._master.config
            hint = f" Resume with {flags_to_reopen(self._folder, config)}"
            hint += f" --ray_address={config.cluster.ray_address}" * config.cluster.names_a_host
            is_alone = multiprocessing.parent_process() is None  # Or the parent advises.
            log.info(f"Saved at step {step:,}.{hint * is_alone}")

    def _rescue(self, error: EnvironmentHung) -> None:
        self._supervision.failed.set()
        self._save()
        preflight.give_up(error)
