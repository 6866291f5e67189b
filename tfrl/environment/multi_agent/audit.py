"""For `tfrl check`: finds an AEC environment whose two accounts of its rewards disagree."""

import collections
import math
from contextlib import closing
from typing import Any

from tfrl.environment.multi_agent.results import return_name
from tfrl.environment.multi_agent.runner import GameRunner
from tfrl.environment.probe import play_randomly
from tfrl.environment.spec import EnvironmentSpec


def reward_faults(spec: EnvironmentSpec, episode_count: int, max_steps: int) -> list[str]:
    """Agents learn from what last() gives them, which must add up to each step's `rewards`."""
    assert spec.roster is not None
    if spec.roster.is_parallel:
        return []
    with closing(GameRunner(spec, spec.config.env_type)) as runner:
        game, step = runner.env.game, runner.env.game.step
        paid: dict[str, float] = collections.defaultdict(float)

        def step_and_count(action: Any) -> None:
            step(action)
            for agent, reward in game.rewards.items():
                paid[str(agent)] += float(reward)

        game.step = step_and_count
        for number in range(episode_count):
            paid.clear()
            *_, last = play_randomly(runner, number, max_steps)
            shown = runner.ending().statistics
            for agent in spec.roster.agents if last and last.is_over else ():
                if not math.isclose(
                    shown[return_name(agent)], paid[agent], rel_tol=1e-4, abs_tol=1e-9
                ):
                    return [
                        f"In episode {number}, last() gave {agent} a return of "
                        f"{shown[return_name(agent)]:.5g}, but its `rewards` add up to "
                        f"{paid[agent]:.5g}. In step(), clear the `rewards`, set the mover's "
                        "_cumulative_rewards to 0, and end with self._accumulate_rewards()."
                    ]
    return []
