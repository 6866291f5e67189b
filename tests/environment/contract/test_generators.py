"""A seed repeats the episodes of an environment that draws from generators that it shares."""

import random

import numpy as np
import pytest

from tests.support.rig import Rig, spec_of, training_episodes
from tests.support.surveys import env, findings_of, returns_of_test, surveyed
from tfrl.system.global_generators import PYTHON


def numbers_drawn(flags, thread_count):
    """What the first episodes showed, by their seeds. The threads take turns within episodes."""
    with Rig(**flags, thread_count=thread_count, batch_size=3, show_episodes="all") as rig:
        rollouts = [rig.collect(thread) for _ in range(4) for thread in range(thread_count)]
    return {
        each.summary["seed"]: tuple(each.trace.build().steps.observation["observation"].flat)
        for rollout in rollouts
        for each in rollout.episodes
    }


@pytest.mark.parametrize("source", ["numpy", "seeds numpy", "python", "space", "drops seed"])
def test_shared_generators_give_the_same_episodes_on_any_threads(source):
    before = random.getstate(), np.random.get_state()[1].copy()
    alone, in_turns = (numbers_drawn(env("Draws", source=source), count) for count in (1, 2))
    assert alone.items() <= in_turns.items() and len(set(alone.values())) == 4
    assert random.getstate() == before[0] and (np.random.get_state()[1] == before[1]).all()


@pytest.mark.quick
def test_what_a_constructor_draws_repeats():
    flags = env("Draws", source="constructor")
    assert numbers_drawn(flags, 1) == numbers_drawn(flags, 1)


@pytest.mark.quick
def test_the_survey_finds_draws_that_the_first_step_does_not_show():
    flags = env("Draws", source="python", after=3)
    assert not spec_of(**flags).shared_generators
    assert surveyed(**flags).shared_generators == {PYTHON}


def test_draws_that_the_survey_misses_still_repeat(train):
    flags = env("Draws", source="numpy", after=55, limit=60)
    flags |= {"max_timestep": 128, "batch_size": 64}
    first, second = train("first", **flags), train("second", **flags)
    assert training_episodes(first) == training_episodes(second)
    assert returns_of_test(first, thread_count=1) == returns_of_test(first, thread_count=3)


def test_waiting_for_the_global_generators_is_no_hang(train):
    folder = train(**env("SlowDraws", source="numpy", limit=1), max_timestep=2, batch_size=1)
    assert len(returns_of_test(folder, episode_count=8, thread_count=8, env_timeout=0.7)) == 8


def test_a_constructor_may_draw_a_name_that_must_be_new(tmp_path):
    flags = env("Scratch", path=str(tmp_path))
    for _ in range(2):
        Rig(**flags).close()
    assert len(list(tmp_path.iterdir())) == 6


def test_a_legacy_generator_is_seeded_and_keeps_its_kind():
    assert findings_of("LegacyGenerator").is_repeatable
