"""Tests of an environment that is a data set."""

import pytest


def test_a_test_visits_each_item_of_its_split_once_even_in_a_subclass(train, play, command):
    folder = train(env_type="tests.support.envs.basic:InheritedItems")
    for threads in (1, 3):
        line, episodes = play(folder, thread_count=threads)
        assert [e["result"] for e in episodes] == [
            {"item": i, "training": False} for i in range(37)
        ]
        assert line["item_sum"] == sum(range(37))
    assert "only 37 items" in command("test", log_dir=folder, episode_count=38)[2]


@pytest.mark.parametrize(("flags", "count"), [({}, 2), ({"held_out_share": 0}, 8)])
def test_without_a_split_items_are_held_out(train, play, flags, count):
    folder = train(env_type="tests.support.envs.basic:unsplit_items", max_timestep=16, **flags)
    assert play(folder)[0]["episode_count"] == count
