"""The replay store on its own, against naive models."""

import collections
import dataclasses
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from optree import tree_leaves, tree_map

from tests.experience.stores import (
    add,
    check_sequences,
    composite,
    drawn_ids,
    held_ids,
    rng,
    store_of,
)
from tfrl.experience.batch import Reanalysis, ValueEstimates
from tfrl.runs.replay_file import read_store, write_store


class NaiveStore:
    def __init__(self, size, eviction, window):
        self.size, self.eviction, self.window = size, eviction, window
        self.trajectories, self.next_id = [], 0

    def add(self, priority):
        while sum(len(each) + 1 for each in (*self.trajectories, priority)) > self.size:
            means = [self.mean_of(each) for each in self.trajectories]
            del self.trajectories[0 if self.eviction == "oldest" else np.argmin(means)]
        self.trajectories.append(dict(enumerate(priority, self.next_id)))
        self.next_id += len(priority)

    def mean_of(self, trajectory):
        oldest = self.next_id - (self.window or self.next_id)
        return np.mean([p for step, p in trajectory.items() if step >= oldest] or [0])

    def update(self, ids, priority):
        for step, new in zip(ids, priority, strict=True):
            for each in self.trajectories:
                each.update({step: new} if step in each else {})

    @property
    def priorities(self):
        return {step: each[step] for each in self.trajectories for step in each}

    def masses(self):
        oldest = self.next_id - (self.window or self.next_id)
        masses = {step: p**0.6 for step, p in self.priorities.items() if step >= oldest}
        return masses


def saved_and_loaded(store, folder, **changes):
    with (folder / "store.npz").open("wb") as file:
        write_store(store, file)
    loaded = store_of(**dataclasses.asdict(store.config) | changes)
    read_store(loaded, folder / "store.npz")
    return loaded


@pytest.mark.parametrize("window", [0, 25])
@pytest.mark.parametrize("eviction", ["oldest", "lowest"])
@pytest.mark.parametrize("seed", range(3))
def test_the_store_equals_a_naive_one(seed, eviction, window):
    generator, size = rng(seed), [23, 64, 150][seed]
    store = store_of(
        replay_buffer_size=size, replay_eviction=eviction, replay_recency_window=window
    )
    naive = NaiveStore(size, eviction, window)
    for _ in range(150):
        priority = generator.random(generator.integers(1, 12), np.float32).astype(float) + 0.25
        ids = add(store, priority, ends=bool(generator.integers(2)))
        assert ids[0] == naive.next_id
        naive.add(priority)
        # Many of these ids are stale, and a few lie in the future.
        ids = np.unique(generator.integers(naive.next_id - 2 * size, naive.next_id + 3, 6))
        priority = generator.random(len(ids)) + 0.25
        store.set_priorities(ids, priority)
        naive.update(ids, priority)

        assert held_ids(store) == list(naive.priorities) and len(store) == len(naive.priorities)
        means = [mean for each in naive.trajectories if (mean := naive.mean_of(each)) for _ in each]
        assert_allclose(store.mean_priority, np.mean(means), 1e-5)
        masses, single = naive.masses(), store.draw(20, 1, generator)
        assert_allclose(single.mass[0], [masses[each] for each in single.ids[0]], 1e-5)
        drawn = store.draw(7, 5, generator)
        assert drawn.ids.shape == (5, 7)
        check_sequences(drawn, naive.trajectories)
        assert set(drawn.ids[drawn.weight > 0]) == set(drawn.ids.ravel()) & set(masses)
    assert store.storage.next_id > 5 * store.storage.size


@pytest.mark.parametrize("eviction", ["oldest", "lowest"])
def test_threads_share_a_store(eviction):
    store, faults, owners = store_of(replay_buffer_size=200, replay_eviction=eviction), [], {}

    def work(seed):
        generator = rng(seed)
        try:
            for turn in range(150):
                tag = 100_000 * seed + 100 * turn
                ids = store.add(composite(tag, generator.integers(1, 20)))
                owners.update(dict.fromkeys(ids.tolist(), tag - ids[0]))
                drawn = store.draw(8, 4, generator)
                shift = np.where(drawn.ids < 0, np.nan, drawn.trajectory.observation["number"])
                assert not np.nanmax(np.abs(shift - drawn.ids - (shift - drawn.ids)[0]))
                store.set_priorities(drawn.ids.ravel(), generator.random(32) + 0.1)
        except Exception as error:
            faults.append(error)

    threads = [threading.Thread(target=work, args=(seed,)) for seed in range(4)]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, threads))
    assert not faults and sorted(owners) == list(range(store.storage.next_id))
    # Timing decides the priorities, so even the rarest step must expect dozens of draws.
    drawn = store.draw(40_000, 1, rng())
    ids, seen = drawn.ids[0], drawn.trajectory.observation["number"][0]
    assert_array_equal(seen - ids, [owners[each] for each in ids])
    assert set(ids) == set(held_ids(store))
    assert_allclose(drawn.mass[0], store.storage.priority[store.storage.find(ids)[2]] ** 0.6, 1e-6)


def test_a_store_with_nothing_to_draw_says_so():
    store = store_of()
    assert store.draw(1, 1, rng()) is None and store.draw_uniformly(1, 1, rng()) is None
    add(store, [0, 0])
    assert store.draw(1, 1, rng()) is None


def test_a_sequence_holds_its_drawn_step_anywhere_and_marks_a_cut():
    store = store_of()
    add(store, np.eye(20)[10])
    assert {tuple(each) for each in store.draw(99, 3, rng()).ids.T} == {
        (8, 9, 10),
        (9, 10, 11),
        (10, 11, 12),
    }
    store = store_of()
    add(store, [1, 1], ends=False)
    drawn = store.draw(1, 4, rng())
    assert drawn.is_cut[:, 0].tolist() == [False, True, False, False]
    assert_array_equal(drawn.trajectory.truncated, drawn.is_cut)


@pytest.mark.parametrize("length", [1, 4, 16])
def test_all_steps_count_alike_wherever_they_lie(length):
    store = store_of()
    for size in (1, 5, 16, 17, 32, 50):
        add(store, [1] * size)
    drawn = store.draw(200_000, length, rng())
    totals = np.bincount(drawn.ids[drawn.ids >= 0], drawn.weight[drawn.ids >= 0])
    assert_allclose(totals / totals.mean(), 1, atol=0.1)


def test_where_a_return_bootstraps_does_not_depend_on_when_the_episode_will_end():
    """Or a wrong critic would favour, or punish, the actions that lead to an ending."""
    for size in (7, 30):
        store = store_of()
        add(store, [1] * size)
        drawn = store.draw(100_000, 4, rng())
        by_row = (drawn.weight * (drawn.ids == 5)).sum(1)
        assert_allclose(by_row / by_row.sum(), 1 / 4, atol=0.02)


def test_held_out_steps_keep_their_share_when_the_lowest_go():
    store = store_of(replay_eviction="lowest", replay_hold_out=0.1, replay_buffer_size=400)
    for turn in range(2000):
        add(store, [9 if turn % 10 == 0 else 1 + turn / 1000], is_held_out=turn % 10 == 0)
    held_out = store.storage.trajectories.entries[store.storage.trajectories.entries["is_held_out"]]
    assert len(held_out) == pytest.approx(20, abs=2) and held_out["first_id"].min() > 1700


def test_the_cap_on_draws_from_one_episode():
    store = store_of(replay_draws_per_episode=2)
    for episode, priority in ((7, 1e9), (8, 1e-3), (7, 1e9), (9, 1e-3)):
        add(store, [priority] * 5, episode=episode)
    before = store.draw(1, 1, rng())
    for count, trained in ((6, 6), (9, 6)):
        drawn = store.draw(count, 1, rng())
        episodes = np.array([7, 8, 7, 9])[drawn.ids[drawn.weight > 0] // 5]
        assert drawn.ids.shape == (1, count) and len(episodes) == trained
        assert collections.Counter(episodes.tolist()) == {7: 2, 8: 2, 9: 2}
    assert store.draw(1, 1, rng()).mass == before.mass


def test_steps_that_are_not_good_are_masked_and_kept():
    store = store_of()
    add(store, [1] * 4, is_good=[0, 1, 1, 0])
    assert drawn_ids(store) == {1, 2} and len(store) == 4
    drawn = store.draw(20, 4, rng())
    assert_array_equal(drawn.weight > 0, np.isin(drawn.ids, [1, 2]))


def test_even_draws_of_all_steps_the_newest_and_the_held_out():
    store = store_of()
    add(store, [1e6, 1, 1])
    add(store, [1, 1], is_held_out=True)
    add(store, [1, 1])
    assert drawn_ids(store, 50_000) == {0, 1, 2, 5, 6}
    even = store.draw_uniformly(5000, 1, rng())
    assert_allclose(np.bincount(even.ids[0]), [1000, 1000, 1000, 0, 0, 1000, 1000], 0.1)
    assert not even.mass.any()
    assert set(store.draw_uniformly(99, 1, rng(), newest=3).ids[0]) == {2, 5, 6}
    assert set(store.draw_uniformly(99, 1, rng(), held_out=True).ids[0]) == {3, 4}


def test_writing_back_renews_values_and_old_states_but_never_mu():
    store = store_of(replay_state_refresh=3)
    add(store, [1] * 3)
    for draw, state in enumerate([0, 0, 3, 3, 3, 6], start=1):
        ids, news = store.draw(1, 3, rng()).ids, np.full((3, 1), float(draw))
        analysis = Reanalysis(ValueEstimates(news, -news, news), np.full((3, 1, 2), draw), news < 0)
        store.write_back(ids, analysis, news)
        steps = tree_map(lambda values: values[:3], store.storage.steps)
        assert steps.state[:, 0].tolist() == [0, state, state]
        assert (*set(steps.value), *set(steps.target), store.mean_priority) == (draw, -draw, draw)
        assert (steps.log_prob == -1).all()


@pytest.mark.parametrize("count", [0, 3, 60])
@pytest.mark.parametrize("eviction", ["oldest", "lowest"])
def test_draws_after_loading_equal_draws_without_the_stop(tmp_path, eviction, count):
    def go_on(store, seed, count):
        generator, draws = rng(seed), []
        for _ in range(count):
            new = composite(store.storage.next_id, generator.integers(1, 9))
            store.add(new, is_held_out=store.storage.next_id in (9, 10, 11, 12, 250, 251))
            draws.append(store.draw(4, 3, generator))
            store.set_priorities(draws[-1].ids.ravel(), 9 * generator.random(12))
        return tree_leaves(tuple(draws))

    store = store_of(replay_buffer_size=100, replay_eviction=eviction)
    go_on(store, 0, count)
    loaded = saved_and_loaded(store, tmp_path)
    for ours, theirs in zip(go_on(store, 1, 40), go_on(loaded, 1, 40), strict=True):
        assert_array_equal(ours, theirs)


@pytest.mark.parametrize(("size", "first"), [(13, 90), (500, 65)])
def test_a_store_loads_into_another_size(tmp_path, size, first):
    store = store_of(replay_buffer_size=45)
    for _ in range(20):
        add(store, [1] * 5)
    loaded = saved_and_loaded(store, tmp_path, replay_buffer_size=size)
    assert drawn_ids(loaded) == set(range(first, 100))
    add(loaded, [1] * 5)
    check_sequences(loaded.draw(50, 4, rng()))
