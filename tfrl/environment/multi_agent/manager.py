"""The environment manager where several agents take turns in each environment."""

from time import perf_counter
from typing import Any

import numpy as np

from tfrl.environment.episodes import Steps
from tfrl.environment.manager import Collected, EnvironmentManager, Episode
from tfrl.environment.multi_agent.regrouper import Regrouped, Regrouper
from tfrl.environment.multi_agent.results import OPPONENT
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.stepping.rollout import Rollout
from tfrl.experience.batch import ExperienceBatch, Scores
from tfrl.spaces.turns import TURN, Turn


class GameManager(EnvironmentManager):
    """Its batches hold each agent's own trajectories. Its episodes keep the order of play."""

    def __init__(self, spec: EnvironmentSpec, indices: range, *others: Any) -> None:
        super().__init__(spec, indices, *others)
        assert spec.roster is not None
        self._regrouper = Regrouper(spec.roster, len(indices))

    def process(self, rollout: Rollout, start: float) -> Collected:
        result = rollout.result
        steps, step_rewards, _ = self._accept(rollout)
        manipulated = step_rewards.sum(-1)
        regrouped = self._regrouper.regroup(rollout)
        trajectory = regrouped.trajectory
        self._value_check.enforce(
            trajectory.final_observation,
            lambda row: (f"Environment {self._indices[row[1]]}", " to an agent"),
            trajectory.truncated,
            "last observation",
        )
        collected = perf_counter()
        scores = self._scorer.score(trajectory)
        scored = perf_counter()

        as_played = regrouped.places, np.arange(steps.shape[1])
        trace_steps = Steps(
            observation=rollout.observation,
            action=rollout.action,
            policy=scores.policy[as_played],
            value=scores.value[as_played][..., 0] * scores.reward_scale[0],
            raw_reward=result["raw_reward"],
            manipulated_reward=manipulated,
            discounted_reward=manipulated,
            discount=self._heads[0].gamma * ~result["terminated"],
            world_state=rollout.world_state,
            intrinsic=np.empty((*steps.shape, 0)),
        )
        batch = self._batch(regrouped, scores, steps)
        episodes = self._episodes(rollout, trace_steps)
        seconds = {
            "environment": collected - start - rollout.acting_seconds,
            "acting": scored - collected + rollout.acting_seconds,
            "recording": perf_counter() - scored,
        }
        raw_reward = float(trace_steps.raw_reward.sum())
        return Collected(batch, episodes, batch.step_count, raw_reward, seconds, [])

    def _batch(self, regrouped: Regrouped, scores: Scores, steps: np.ndarray) -> ExperienceBatch:
        trajectory, reward = regrouped.trajectory, np.zeros_like(regrouped.reward)
        is_live = trajectory.steps > 0
        reward[is_live] = self._manipulator(regrouped.reward[is_live])
        ended = trajectory.terminated | trajectory.truncated
        return ExperienceBatch(
            trajectory=trajectory,
            reward=reward[..., None].astype(self._float_type),
            return_so_far=self._filters[0](reward, trajectory.steps, ended)[..., None],
            log_prob=self._regrouper.acting_log_prob(scores.log_prob),
            value=scores.value,
            final_value=scores.final_value,
            moves=steps.sum(0, keepdims=True),
        )

    def _episodes(self, rollout: Rollout, trace_steps: Steps) -> list[Episode]:
        ends = [place for place in rollout.endings if rollout.result["steps"][place]]
        return [
            episode._replace(snapshot=int(rollout.observation[TURN][place][Turn.SNAPSHOT]))
            if OPPONENT in episode.summary
            else episode
            for place, episode in zip(ends, super()._episodes(rollout, trace_steps), strict=True)
        ]

    def _forget_episodes(self) -> None:
        super()._forget_episodes()
        self._regrouper.forget()
