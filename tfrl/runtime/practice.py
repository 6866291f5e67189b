"""Rehearsal for the off-policy learner: its cadence, its draws, and hindsight."""

import numpy as np

from tfrl import seeds
from tfrl.config.schema import TrainConfig
from tfrl.environment.goals import ACHIEVED, GoalRules
from tfrl.environment.rewards import make_manipulator
from tfrl.experience.arrays import concatenate
from tfrl.experience.batch import Sequences
from tfrl.experience.composite import CompositeBatch
from tfrl.experience.priorities import importance_weights, priorities_of
from tfrl.experience.replay_store import ReplayStore
from tfrl.experience.transitions import relabel, shorten
from tfrl.runtime.loop_state import State
from tfrl.runtime.rehearsal import Pupil, Rehearsal


class Practice(Rehearsal):
    """What it owes are whole updates, each of --minibatch_count minibatches."""

    def __init__(
        self,
        config: TrainConfig,
        store: ReplayStore,
        pupil: Pupil,
        big_batch_size: int,
        goal_rules: GoalRules | None,
    ) -> None:
        super().__init__(config, store, pupil, big_batch_size, thread=0)
        self._goal_rules, self._length = goal_rules, config.loss.n_step or 1
        self._manipulator = make_manipulator(config.environment.extrinsic_reward_manipulator)
        self._size = config.batches.minibatch_size or big_batch_size * config.batches.batch_size
        self._newest_count = min(
            round(self._size * config.replay.replay_fresh_fraction), self._size - 1
        )
        self._ended_episodes = 0

    def remember(self, composites: list[CompositeBatch]) -> None:
        super().remember(composites)
        if self._config.off_policy.update_at_episode_end:
            self._ended_episodes += sum(each.ends_episode for each in composites)

    def plan(self, global_step: int) -> None:
        config, ended, self._ended_episodes = self._config, self._ended_episodes, 0
        if self._store.added_count >= config.replay.replay_start:
            self._generator = seeds.generator(config.run.seed, "replay", global_step)
            self._owed = ended if config.off_policy.update_at_episode_end else 1

    def update(self, global_step: int) -> dict[str, float] | None:
        self._owed -= 1
        if not (stored := self.draw()):
            return None
        replay, progress = self._config.replay, global_step / self._config.run.max_timestep
        importance = importance_weights(stored.mass, replay, progress).astype(stored.reward.dtype)
        metrics, reanalysis = self._pupil.relearn(stored, importance)
        priority = None
        if replay.replay_priority != "uniform":
            priority = priorities_of(
                replay.replay_priority, stored.reward[:1], reanalysis.appraisal
            )
        self._store.write_back(stored.ids[:1], reanalysis, priority)
        metrics = {name: each for name, each in metrics.items() if name != "skipped_steps"} | {
            "replay_skipped_steps": metrics["skipped_steps"],
            "replay_size": len(self._store),
            "replay_importance": float(importance.mean()),
        }
        return metrics | self._held_out_losses(self._generator)

    def draw(self) -> Sequences | None:
        """The sequences of one update, ready to learn from."""
        store, generator, own = self._store, self._generator, self._config.off_policy
        count, length = own.minibatch_count, self._length
        drawn = store.draw(
            count * (self._size - self._newest_count), length, generator, leading=True
        )
        if drawn and self._newest_count:
            newest = self._big_batch_size * self._config.batches.batch_size
            fresh = store.draw_evenly(
                count * self._newest_count, length, generator, newest, leading=True
            )
            drawn = concatenate([drawn, fresh], axis=1) if fresh else None
        if not drawn:
            return None
        width = drawn.ids.shape[1]
        if own.floating_n:
            shorten(drawn, generator.integers(1, length + 1, width))
        chosen = np.flatnonzero(generator.random(width) < own.hindsight_probability)
        if self._goal_rules and len(chosen):
            goals = store.later_observations(ACHIEVED, drawn.ids[0, chosen], generator)
            is_stacked = self._config.environment.frame_stack > 1
            relabel(drawn, chosen, goals, self._goal_rules, self._manipulator, is_stacked)
        return drawn

    def state(self) -> State:
        return super().state() | {"ended_episodes": self._ended_episodes}

    def restore(self, state: State) -> None:
        super().restore(state)
        self._ended_episodes = state["ended_episodes"]

    def _unseen(self, generator: np.random.Generator) -> Sequences | None:
        return self._store.draw_evenly(
            self._size, self._length, generator, held_out=True, leading=True
        )
