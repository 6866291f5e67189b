"""Plays a rule without a run."""

from tests.support.rig import spec_of
from tfrl.environment.episodes import EpisodePlan
from tfrl.environment.supervisor import Supervisor
from tfrl.evaluation.rules.playing import RulePlayer, step_by_step
from tfrl.evaluation.rules.rule import RuleEntry
from tfrl.system.seeds import split_episode_seed


def play_rule(entry, world="Corridor", seed=0, **flags):
    spec = step_by_step(spec_of(f"tests.support.envs.basic:{world}", **flags))
    with RulePlayer(spec, Supervisor(spec.config)) as player:
        run_seed, purpose, index = split_episode_seed(seed)
        plan = EpisodePlan(run_seed, purpose, first_index=index - 4)
        return list(player.play(RuleEntry(entry, "baselines").open_team(spec), plan, 4))


def rewards_of(steps):
    return [step.decision.step.result["raw_reward"][0] for step in steps]
