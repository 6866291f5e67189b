"""`python -m tfrl.cli.compatibility_page` prints docs/compatibility.md, from the rules that refuse
a run.
"""

from tfrl.algorithms.compatibility import ALGORITHM_KINDS, CONFLICTS, SEVERAL_AGENTS, Conflict
from tfrl.algorithms.registry import ALGORITHMS
from tfrl.config.fields import build_config
from tfrl.environment.probe import describe
from tfrl.runs.settings.schema import TrainConfig
from tfrl.system.errors import UserError

_SPACES = {"Discrete actions": "CartPole-v1", "Continuous actions": "Pendulum-v1"}
_SPACE_REASONS = {
    "Discrete actions": "its actor follows the critic's gradient along the action",
    "Continuous actions": "it needs a Q-value for every action",
}
OPTIONS = {
    "network_has_internal_state": "[Memory](networks.md)",
    "replay_mean": "[Replay](features/replay.md)",
    "intrinsic_reward": "[Novelty](features/novelty.md)",
    "auxiliary_tasks": "[Auxiliary tasks](features/auxiliary.md)",
    "auxiliary_tasks=value_replay": "Value replay",
    "demonstrations": "[Demonstrations](features/demonstrations.md)",
    "baselines": "[Baselines](experiments/baselines.md)",
    "hindsight": "[Hindsight](algorithms/off_policy.md)",
    "ensemble_repeats": "[An ensemble](features/ensemble.md)",
    SEVERAL_AGENTS: "[Several agents](features/multi_agent.md)",
    "central_critic": "A central critic",
    "self_play": "Self-play",
    "episode_return": "Whole episodes' returns",
    "asynchronous": "Asynchronous threads",
    "overlap": "Collecting during updates",
}
_INTRODUCTION = """# What works with what

`make docs` generates this page from the rules that refuse a run. Whatever it does not rule out
can be combined, and can be resumed, tested, pictured, loaded and exported. Your own
[algorithm](extending.md) follows the built-in ones of its kind.
"""


def conflict_of(algorithm: str, option: str) -> Conflict | None:
    kind, agent = ALGORITHMS[algorithm], build_config(TrainConfig, {"algorithm": algorithm}).agent
    for each in CONFLICTS:
        is_of_kind = ALGORITHM_KINDS.get(each.first, lambda *_: False)(kind, agent.settings)
        if is_of_kind and {option, option.partition("=")[0]} & set(each.options):
            return each
    return None


def _refuses_spaces(algorithm: str, env_type: str) -> bool:
    config = build_config(TrainConfig, {"algorithm": algorithm, "env_type": env_type})
    try:
        config.agent.check_environment(describe(config.environment, "float32"))
    except UserError:
        return True
    return False


def markdown() -> str:
    notes: list[str] = []

    def cell(reason: str | None) -> str:
        if reason and reason not in notes:
            notes.append(reason)
        return f"no ({notes.index(reason) + 1})" if reason else "yes"

    rows = [["", *map(str.upper, ALGORITHMS)], ["---"] * (1 + len(ALGORITHMS))]
    for title, env_type in _SPACES.items():
        refusals = (_refuses_spaces(each, env_type) for each in ALGORITHMS)
        rows.append([title, *(cell(_SPACE_REASONS[title] * each) for each in refusals)])
    for option, title in OPTIONS.items():
        found = (conflict_of(each, option) for each in ALGORITHMS)
        named = title if option == SEVERAL_AGENTS else f"{title}, {_flag(option)}"
        rows.append([named, *(cell(each and each.reason) for each in found)])
    lines = [_INTRODUCTION, *map(_row, rows), ""]
    lines += [f"{index}. {note[0].upper()}{note[1:]}." for index, note in enumerate(notes, 1)]
    lines += ["", "SAC, DQN, DDPG and TD3 always replay, and so need no `--replay_mean`.", ""]
    lines += ["## Options that exclude each other", "", "| This | Excludes | Because |"]
    lines.append("|---|---|---|")
    for first, options, reason, _ in CONFLICTS:
        if first not in ALGORITHM_KINDS:
            lines.append(_row([_flag(first), ", ".join(map(_flag, options)), reason]))
    return "\n".join(lines)


def _flag(option: str) -> str:
    return option.capitalize() if option == SEVERAL_AGENTS else f"`--{option}`"


def _row(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    print(markdown())
