"""A data set's items, divided among training, validation and tests."""

import pytest

from tfrl.environment.items import Items
from tfrl.system.seeds import Purpose

pytestmark = pytest.mark.quick
PURPOSES = Purpose.TRAINING, Purpose.VALIDATION, Purpose.TEST


def epoch_of(items, purpose, seed=1):
    return [items.data_id(seed, purpose, index) for index in range(items.count(purpose))]


def test_each_item_is_in_one_split_whatever_the_seed_and_however_the_data_grow():
    splits = [epoch_of(Items(100, 0.1, 0.2), each) for each in PURPOSES]
    assert [len(each) for each in splits] == pytest.approx([70, 10, 20], abs=2)
    assert sorted(item for each in splits for item in each) == list(range(100))
    for purpose, split in zip(PURPOSES, splits, strict=True):
        assert set(split) < set(epoch_of(Items(200, 0.1, 0.2), purpose, seed=2))


def test_only_tests_go_through_their_items_in_order():
    epochs = [epoch_of(Items(20), each) for each in PURPOSES]
    assert [each == list(range(20)) for each in epochs] == [False, False, True]
