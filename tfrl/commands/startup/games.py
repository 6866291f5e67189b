"""What a command settles and says only where several agents play."""

from collections.abc import Callable, Collection
from typing import Any

from tfrl.config.environment import real_opponents
from tfrl.environment.episodes import Ending
from tfrl.environment.multi_agent.results import RATING, return_name
from tfrl.environment.multi_agent.roster import listing
from tfrl.environment.spec import EnvironmentSpec
from tfrl.runs.search_file import SearchSpace
from tfrl.runs.settings.named_code import RANDOM
from tfrl.runs.settings.resolve import Resolved
from tfrl.runs.settings.schema import TrainConfig

_VALIDATION_GAMES = 100
_AGENTS_LISTED = 12


def fit_novelty(resolved: Resolved, flags: Collection[str], spec: EnvironmentSpec) -> Resolved:
    """An agent's returns end when it leaves, so those of novelty must too."""
    episodic = "episodic_intrinsic_return"
    if not (spec.roster and resolved.config.novelty.intrinsic_reward) or episodic in flags:
        return resolved
    return resolved.with_flags("the game", {episodic: True})


def fit_to_game(resolved: Resolved, flags: Collection[str], spec: EnvironmentSpec) -> Resolved:
    """Has a game validated by its rating, since its return says nothing."""
    lineup, own = spec.lineup, resolved.config.multi_agent
    if len(lineup.seats) < 2:
        return resolved
    chosen, opponents = {*flags, *resolved.origins}, own.validation_opponents
    wanted: dict[str, Any] = {}
    # Where all get the same return, every game is a draw, and it is the rating that says nothing.
    has_winners = not lineup.shares_rewards
    is_contest = lineup.is_zero_sum or (own.self_play and has_winners)
    if "validation_opponents" not in chosen and is_contest:
        wanted["validation_opponents"] = opponents = (RANDOM,)
    if real_opponents(opponents) and has_winners:
        wanted |= {"best_metric": RATING, "validation_episode_count": _VALIDATION_GAMES}
    return resolved.with_flags("the game", {k: v for k, v in wanted.items() if k not in chosen})


def fit_search(space: SearchSpace, start: dict[str, Any], spec: EnvironmentSpec) -> None:
    """Adds the untuned values to tfrl's own choices, which are those for a single agent."""
    for name, entry in space.items() if spec.roster else ():
        if isinstance(entry, list) and start[name] not in entry:
            space[name] = [*entry, start[name]]


def describe_policies(
    spec: EnvironmentSpec, describe: Callable[[EnvironmentSpec], list[str]]
) -> list[str]:
    """Lines on each policy, under those on who plays by it. A lone agent's stand alone."""
    if not (roster := spec.roster):
        return describe(spec)
    kind = "who act at once" if roster.act_at_once else "who take turns"
    lines = [f"Agents: {len(roster.agents)}, {kind}"]
    if roster.is_zero_sum:
        lines[0] += ". In random play, one's gain is the others' loss"
    if roster.shares_rewards:
        lines[0] += ". In random play, all get the same return"
    for index, policy in enumerate(roster.policies):
        lines.append(f"Policy {policy.name}, for {listing(roster.agents_of(index))}")
        lines += [f"  {each}" for each in describe(spec.of_policy(index))]
    return lines


def describe_returns(spec: EnvironmentSpec, endings: list[Ending]) -> list[str]:
    """A line with each agent's returns in these episodes."""
    return [
        f"{agent}: {', '.join(f'{each.statistics[return_name(agent)]:.4g}' for each in endings)}"
        for agent in (spec.roster.agents[:_AGENTS_LISTED] if spec.roster else ())
    ]


def remarks(config: TrainConfig, spec: EnvironmentSpec) -> list[str]:
    if spec.lineup.is_zero_sum and not config.multi_agent.self_play:
        return ["The game is zero-sum. With --self_play it also meets its past selves."]
    return []
