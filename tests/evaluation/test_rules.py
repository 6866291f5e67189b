"""Rules: what they are given, and how their mistakes are named."""

import pytest

from tests.evaluation.playing import play_rule, rewards_of
from tests.support import rules
from tests.support.recorded import RIGHT
from tests.support.rig import spec_of
from tfrl.evaluation.baselines import open_baselines
from tfrl.system.errors import UserError

pytestmark = pytest.mark.quick


def test_a_rule_gets_the_environments_own_observation_and_mask_at_every_step():
    rules.seen.clear()
    play_rule("tests.support.rules:spy", "Counter", frame_stack=2, action_repeat=3)
    assert [(each[0].tolist(), each[1]) for each in rules.seen] == [([t], None) for t in range(3)]
    first = rules.seen[0][2]
    rules.seen.clear()
    play_rule("tests.support.rules:spy", "Masked")
    assert rules.seen[0][1].tolist() == [True, False, True] and rules.seen[0][2] == first


def test_random_keeps_to_the_mask():
    steps = [step for seed in range(4) for step in play_rule("Random", "Masked", seed)]
    assert {int(step.given) for step in steps} == {0, 2}


def test_a_class_has_memory():
    for seed in range(4):
        assert rewards_of(play_rule("tests.support.rules:Remember", "Recall", seed))[-1] == 1


@pytest.mark.parametrize(
    ("entry", "world", "message"),
    [
        (
            "tests.support.rules:broken",
            "Masked",
            "tests.support.rules:broken raised IndexError.*rules.py, line",
        ),
        (
            "tests.support.rules:too_far",
            "Corridor",
            "returned 7.*range of 0 to 1.*episode 4, at step 0",
        ),
        (RIGHT, "Masked", "is 1, which the action mask forbids"),
        (RIGHT, "Recall", "'answer' does not fit"),
        (
            "tests.support.rules:no_arguments",
            "Corridor",
            r"must take \(observation, mask, generator\)",
        ),
        ("tests/support/rules.py", "Corridor", "name the function too"),
        ("randon", "Corridor", "Did you mean random"),
    ],
)
def test_a_rules_mistake_is_named(entry, world, message):
    with pytest.raises(UserError, match=message):
        play_rule(entry, world)


def test_a_baseline_is_named_once():
    spec = spec_of("tests.support.envs.basic:Corridor")
    with pytest.raises(UserError, match="names random twice"):
        open_baselines(["random", RIGHT, "random"], spec, True, ())
