"""Plays a rule without a run."""

from tests.support.rig import spec_of
from tfrl.environment.episodes import EpisodeStart
from tfrl.environment.supervisor import Supervisor
from tfrl.evaluation.rules.playing import RulePlayer, step_by_step
from tfrl.evaluation.rules.rule import open_rule


def play_rule(entry, world="Corridor", seed=0, **flags):
    spec = step_by_step(spec_of(f"tests.support.envs.basic:{world}", **flags))
    with RulePlayer(spec, Supervisor(spec.config)) as player:
        steps = player.play(open_rule(entry, "baselines", spec), EpisodeStart(seed), 4)
        return [each for each in steps if each]
