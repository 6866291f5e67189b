"""What does not work with what, and why. docs/compatibility.md is generated from these rules."""

from collections.abc import Callable
from typing import NamedTuple

from tfrl.algorithms.base import Algorithm, Settings
from tfrl.algorithms.built_in.a2c import A2C
from tfrl.system.errors import UserError

SEVERAL_AGENTS = "several agents"


class Conflict(NamedTuple):
    first: str
    """A key of `ALGORITHM_KINDS`, or an option: a flag, a flag=value, or `SEVERAL_AGENTS`."""
    options: tuple[str, ...]
    """It works with none of these."""
    reason: str
    remedy: str


ALGORITHM_KINDS: dict[str, Callable[[type[Algorithm], Settings], bool]] = {
    "offline": lambda kind, settings: kind.learns_offline(settings),
    "on-policy": lambda kind, _: not kind.off_policy,
    "off-policy": lambda kind, _: kind.off_policy,
    "greedy on Q": lambda kind, settings: kind.policy_form(settings).epsilon is not None,
    "A2C": lambda kind, _: issubclass(kind, A2C),
    "A3C": lambda kind, _: kind.shares_gradients,
}
_REPEATS = ("action_repeat", "ensemble_repeats")
_FROM_ROLLOUTS = ("replay_mean", "intrinsic_reward", "auxiliary_tasks", "episode_return")
_NO_MEMBER = "demonstrations do not say which member of an ensemble acts"
_OVERLAPS = "asynchronous workers already collect during updates"

CONFLICTS = (
    Conflict(
        "offline",
        (*_FROM_ROLLOUTS, "hindsight", "self_play", "asynchronous", "overlap"),
        "it collects no steps",
        "Drop the flag, or try PPO.",
    ),
    Conflict("offline", ("ensemble_repeats",), _NO_MEMBER, "Drop the flag."),
    Conflict(
        "on-policy",
        ("hindsight",),
        "actions that aimed at other goals are not samples of the current policy",
        "Use --algorithm=sac, td3 or dqn.",
    ),
    Conflict(
        "off-policy",
        ("episode_return",),
        "a stored episode's return is that of an older policy, so a Q critic must bootstrap",
        "Try --n_step.",
    ),
    Conflict(
        "off-policy",
        ("auxiliary_tasks=value_replay",),
        "its critics already learn from replay alone, and have no V-trace target",
        "Drop that task, and raise --minibatch_count.",
    ),
    Conflict(
        "off-policy",
        ("asynchronous",),
        "a target network averages one series of weights, and each thread would have its own",
        "To collect during updates, give --overlap.",
    ),
    Conflict(
        "greedy on Q",
        ("central_critic",),
        "its critic chooses the actions, so it cannot read a state that the agents do not see",
        "Drop the flag, or use PPO or SAC.",
    ),
    Conflict("A2C", ("asynchronous",), "it is synchronous by definition", "Use --algorithm=a3c."),
    Conflict("A3C", ("overlap",), _OVERLAPS, "Drop the flag."),
    Conflict("asynchronous", ("overlap",), _OVERLAPS, "Choose one of the two."),
    Conflict(
        SEVERAL_AGENTS,
        _REPEATS,
        "an agent cannot repeat its action through the others' turns",
        "Drop the flag.",
    ),
    Conflict(
        SEVERAL_AGENTS,
        ("hindsight",),
        "the others would have moved otherwise, had the goal been another",
        "Drop the flag.",
    ),
    Conflict(
        SEVERAL_AGENTS,
        ("terminal_on_life_loss",),
        "one count of lives cannot say whose return has ended",
        "Terminate that agent in the environment.",
    ),
    Conflict(
        "action_entities",
        ("history_input", "replay_priority=curiosity", "auxiliary_tasks=pixel_control"),
        "an index means another entity at each step, so no weight can belong to one",
        "Drop the second flag.",
    ),
    Conflict(
        "hindsight",
        (*_REPEATS, "history_input"),
        "it recomputes one step's reward, and not those that are summed or shown to the agent",
        "Drop one.",
    ),
    Conflict(
        "hindsight",
        ("network_has_internal_state",),
        "the stored memory is of the old goal, and no agent has acted on the new one's history",
        "Try --frame_stack.",
    ),
    Conflict(
        "ensemble_repeats",
        ("action_repeat",),
        "each member has a repeat of its own",
        "Add --action_repeat=1.",
    ),
    Conflict("ensemble_repeats", ("demonstrations",), _NO_MEMBER, "Drop one."),
    Conflict(
        "ensemble_repeats",
        ("episode_return",),
        "the members share each episode, so its return is none of theirs",
        "Drop --episode_return.",
    ),
    Conflict(
        "episode_return",
        ("intrinsic_reward", "auxiliary_tasks=reward_prediction"),
        "it replaces each step's own reward, which that needs",
        "Drop --episode_return.",
    ),
    Conflict(
        "episode_return",
        ("overlap",),
        "a whole episode's return cannot be corrected for the lag",
        "Drop one.",
    ),
)


def check_combinations(name: str, algorithm: type[Algorithm], settings: Settings) -> None:
    """Refuses flags that are on both sides of a conflict. name: the algorithm's, for messages."""
    for first, options, reason, remedy in CONFLICTS:
        if first in ALGORITHM_KINDS:
            applies, subject = ALGORITHM_KINDS[first](algorithm, settings), name
        else:
            applies, subject = first != SEVERAL_AGENTS and _is_on(first, settings), f"--{first}"
        for option in (each for each in options if applies and _is_on(each, settings)):
            raise UserError(f"{subject} does not work with --{option}: {reason}. {remedy}")


def check_game(settings: Settings) -> None:
    """Refuses flags that conflict with several agents."""
    for first, options, reason, remedy in CONFLICTS:
        for option in (k for k in options if first == SEVERAL_AGENTS and _is_on(k, settings)):
            raise UserError(f"--{option} does not work with {first}: {reason}. {remedy}")


def _is_on(option: str, settings: Settings) -> bool:
    flag, _, value = option.partition("=")
    if flag == "action_repeat":
        return settings[flag] > 1
    return value in settings[flag] if value else bool(settings[flag])
