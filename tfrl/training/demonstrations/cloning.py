"""Cloning as a whole run, and as the warm start of an on-policy one."""

import math
import time
from collections.abc import Callable

from tfrl.algorithms.bc import BehaviorCloning
from tfrl.algorithms.feature import Metrics
from tfrl.environment.supervisor import Supervisor
from tfrl.evaluation.rules.rule import AgentRule
from tfrl.experience.demonstration import Demonstration
from tfrl.exporting.policy import LoadedAgent
from tfrl.runs.figures import percent
from tfrl.runs.loop_state import State
from tfrl.system.errors import Interrupted
from tfrl.system.messages import log
from tfrl.training.agents.cloner import Cloner
from tfrl.training.agents.global_agent import GlobalAgent
from tfrl.training.demonstrations.source import DemonstrationSource
from tfrl.training.monitor import Monitor


class Cloning:
    """Clones until the held-out loss stops falling, and again after each round of DAgger."""

    def __init__(
        self,
        agent: GlobalAgent,
        episodes: list[Demonstration],
        source: DemonstrationSource,
        supervisor: Supervisor,
        state: State,
    ) -> None:
        """episodes: grows by DAgger's. state: from a checkpoint, or empty."""
        self._agent, self._source, self._supervisor = agent, source, supervisor
        self._round = state.get("dagger_round", 0)
        episodes[:] = [each for each in episodes if each.dagger_round <= self._round]
        self._episodes, self._cloner = episodes, Cloner(agent, episodes)
        self._cloner.best = state.get("best", {})
        self.before_playing: Callable[[], None] = lambda: None
        self.on_new_episodes: Callable[[], None] = lambda: None

    def state(self) -> State:
        return {"dagger_round": self._round, "best": self._cloner.best}

    def run(self, monitor: Monitor) -> bool:
        """The loop of `--algorithm=bc`. Returns whether it stopped before --max_timestep."""
        agent, total = self._agent, self._agent.config.run.max_timestep
        while agent.global_step < total and self._has_work():
            if self._supervisor.is_stopping:
                return False
            start = time.perf_counter()
            metrics = self._cloner.epoch(agent.global_step)
            agent.global_step += self._cloner.steps_per_epoch
            agent.update_count += 1
            monitor.on_update(metrics, time.perf_counter() - start)
            monitor.on_round(is_last=self._is_done)
        if self._supervisor.is_stopping:
            return False
        self._conclude(agent.global_step)
        if not self._is_done and agent.config.demonstrations.cloning_patience:
            log.warning("The clone was still improving. Raise --max_timestep, and add --resume.")
        return self._is_done

    def warm_start(self) -> None:
        """Clones without counting global steps."""
        step = 0
        while step < BehaviorCloning.defaults["max_timestep"] and self._has_work():
            if self._supervisor.is_stopping:
                raise Interrupted
            self._cloner.epoch(step)
            step += self._cloner.steps_per_epoch
        self._conclude(step)

    @property
    def _is_done(self) -> bool:
        rounds = self._agent.config.demonstrations.dagger_rounds
        return self._cloner.is_done and self._round >= rounds

    def _has_work(self) -> bool:
        if self._cloner.is_done and not self._is_done:
            self._ask_the_rule()
        return not self._is_done

    def _ask_the_rule(self) -> None:
        """DAgger (Ross et al., 2011): the rule labels the states that the clone reaches."""
        agent = self._agent
        self._cloner.restore_best()
        clone = AgentRule("the clone", LoadedAgent(agent.spec, agent, agent.actor(False), 0), True)
        self.before_playing()
        labelled = self._source.play(self._round + 1, clone)
        self._episodes += labelled
        self.on_new_episodes()
        self._round += 1
        self._cloner.use(self._episodes)
        log.info(f"  DAgger round {self._round}: {sum(e.length for e in labelled):,} new decisions")

    def _conclude(self, step: int) -> None:
        self._cloner.restore_best()
        if (left := self._agent.config.demonstrations.dagger_rounds - self._round) > 0:
            log.warning(f"Cloning ran out of gradient steps before {left} of its --dagger_rounds.")
        log.info(f"Cloned in {step:,} gradient steps: {_describe(self._cloner.best['metrics'])}")


def _describe(metrics: Metrics) -> str:
    is_held_out = "held_out_cloning_loss" in metrics
    prefix, name = ("held_out_", "held-out loss") if is_held_out else ("", "loss")
    text = f"{name} {metrics.get(f'{prefix}cloning_loss', math.nan):.4g}"
    if (share := metrics.get(f"{prefix}cloning_accuracy")) is not None:
        text += f", the same choices in {percent(share, 1)} of those decisions"
    return text
