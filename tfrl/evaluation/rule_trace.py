"""Traces a baseline's episode for the player, with what the agent thinks of each of its states."""

import numpy as np
from optree import tree_map

from tfrl.environment.episodes import EpisodeTrace, Steps, evaluated_steps_limit
from tfrl.environment.rewards import make_manipulator, manipulate
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.stepping.acting import FixedRows
from tfrl.environment.summaries import episode_summary, with_statistics
from tfrl.evaluation.plan import EvalPlan, batch_width
from tfrl.evaluation.rules.playing import RulePlayer
from tfrl.evaluation.rules.rule import Rule
from tfrl.evaluation.worker import EvalPolicy
from tfrl.spaces.observations import Observation, stack_observations


def trace_rule(
    player: RulePlayer,
    rule: Rule,
    plan: EvalPlan,
    number: int,
    agent: EvalPolicy,
    spec: EnvironmentSpec,
    max_frames: int,
) -> EpisodeTrace:
    """Plays the plan's episode `number`. spec: the agent's. max_frames: to capture as it runs."""
    runner, rules = player.runner, spec.context
    manipulator = make_manipulator(spec.config.extrinsic_reward_manipulator)
    actor = FixedRows(agent.actor, spec, batch_width(spec), slice(1))
    context, state = rules.first[None], actor.initial_state(1)
    limit = evaluated_steps_limit(spec.observations.bytes_per_step)
    traced: list[Steps] = []
    totals = np.zeros(3)

    def look() -> tuple[Observation, np.ndarray, float]:
        """What the agent sees now, and its policy and value there."""
        nonlocal state
        seen = rules.add_to(runner.observation, context[0])
        policy, value, state = actor(stack_observations([seen]), runner.mask[None], state)
        assert value is not None
        scale = agent.reward_scale
        return seen, spec.actions.in_reward_units(policy[0].copy(), scale), value[0, 0] * scale

    steps = player.play(rule, plan.episodes.start(number), number, plan.step_cap, None, max_frames)
    next(steps)
    seen, policy, value = look()
    for given, action, result in filter(None, steps):
        rewards = np.array([result.step_rewards]), result.step_components[None], np.ones(1)
        learned = manipulate(manipulator, *rewards)[0].sum()
        totals += result.raw_reward, learned, value
        if len(traced) < limit:
            discount, nothing = agent.gamma * (not result.terminated), np.empty(0)
            numbers = value, result.raw_reward, learned, learned, discount
            traced.append(Steps._make([seen, action, policy, *numbers, nothing, nothing]))
        if rules.size:
            context = rules.after(context, given, result.raw_reward)
        seen, policy, value = look()
    ending, length = player.ending(), runner.step_count
    assert ending.start is not None
    summary = {"episode": number, "seed": ending.start.seed, "global_step": plan.global_step}
    summary |= episode_summary(*totals.tolist(), length, length)
    return EpisodeTrace(
        tree_map(lambda *parts: np.array(parts), *traced),
        seen if length == len(traced) else None,
        None,
        ending.start,
        ending.captured,
        with_statistics(summary, ending.statistics),
    )
