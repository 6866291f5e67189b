"""A table as an environment: its splits, its episodes and its scores."""

import hashlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.worlds.table_files import summary
from tfrl.system.errors import UserError
from tfrl.worlds.csv_classification import CsvClassification
from tfrl.worlds.tables import csv_reader, reader

pytestmark = pytest.mark.quick


@pytest.fixture
def path(tmp_path):
    lines = [f"{n},{'' if n == 0 else n % 2},{'abbb'[n % 4]}" for n in range(40)]
    (tmp_path / "items.csv").write_text("\n".join(["n,odd,class", *lines]))
    return str(tmp_path / "items.csv")


def test_splits_are_separate_stratified_and_scaled_by_training_rows(path):
    training, test = (
        CsvClassification(path, test_share=0.3, training=flag) for flag in (True, False)
    )
    assert sorted([*training._rows, *test._rows]) == list(range(40))
    assert np.bincount(test.data.table.label.values[test._rows].astype(int)).tolist() == [3, 9]
    assert test.data.encoded[training._rows, 0].mean() == pytest.approx(0, abs=1e-6)
    assert set(CsvClassification(path, test_share=0.3, split_seed=1, training=False)._rows) != set(
        test._rows
    )


def test_sorting_the_file_keeps_the_split(path, tmp_path):
    def test_items(file):
        env = CsvClassification(file, training=False)
        return set(env.data.table.features[0].values[env._rows])

    header, *lines = (tmp_path / "items.csv").read_text().split()
    (tmp_path / "sorted.csv").write_text("\n".join([header, *reversed(lines)]))
    assert test_items(path) == test_items(tmp_path / "sorted.csv")


@pytest.mark.parametrize("ignore", [(), ("x",), ("word",)])
def test_the_split_is_the_one_that_stored_runs_had(tmp_path, ignore):
    words = ["nan", "it's", "", "50%s é", "a\\b"]
    lines = [f"{(n - 9) ** 5 / 7 if n % 6 else ''},{words[n % 5]},{n % 2}" for n in range(60)]
    (tmp_path / "t.csv").write_text("\n".join(["x,word,y", *lines]), "utf-8")
    data = CsvClassification(tmp_path / "t.csv", split_seed=3, ignore=ignore).data
    rows = zip(*(cells for _, cells in summary(data.table)[:-1]), strict=True)
    ranks = [hashlib.sha256(repr((3, row)).encode()).hexdigest() for row in rows]
    wanted = [n for y in (0, 1) for n in sorted(range(y, 60, 2), key=ranks.__getitem__)[:6]]
    assert np.flatnonzero(data.is_test).tolist() == sorted(wanted)


def test_an_item_pays_to_reveal_and_then_names_the_class(path):
    env = CsvClassification(path, feature_cost=0.25)
    observation, _ = env.reset(options={"data_id": 3})
    assert not observation.any()
    observation, reward, terminated, *_ = env.step(1)
    assert (reward, terminated) == (-0.25, False)
    assert (observation != 0).tolist() == [False, True, False, True]
    assert env.action_masks().tolist() == [True, False, True, True]
    truth = env.get_test_result()["label"]
    assert env.step(2 + "ab".index(truth))[1:3] == (1, True)


def test_categories_are_observed_one_hot(tmp_path):
    (tmp_path / "t.csv").write_text("colour,y\n" + "blue,a\nred,b\n?,a\n" * 5)
    env, seen = CsvClassification(tmp_path / "t.csv"), set()
    for item in range(env.get_dataset_size()):
        env.reset(options={"data_id": item})
        observation = env.step(0)[0]
        assert observation.dtype == np.float32
        seen.add(tuple(observation))
    assert seen == {(1, 0, 1), (0, 1, 1), (0, 0, -1)}


def test_accuracy_and_f1(path):
    results = [{"label": a, "prediction": b} for a, b in ("aa", "ab", "bb", "bb")]
    scores = CsvClassification(path).evaluate_test_results(results)
    assert scores == pytest.approx({"accuracy": 0.75, "f1": (2 / 3 + 4 / 5) / 2})


def test_a_process_reads_the_file_once(path):
    with ThreadPoolExecutor(4) as pool:
        environments = list(pool.map(CsvClassification, [path] * 8))
    assert all(each.data is environments[0].data for each in environments)


def test_a_file_beyond_the_memory_is_refused_unread(path, monkeypatch):
    monkeypatch.setattr(reader, "machine_memory", lambda: 1000)
    monkeypatch.delattr(csv_reader, "read_text")
    with pytest.raises(UserError, match=r"items\.csv is over the limit"):
        CsvClassification(path)


def test_running_out_of_memory_is_named(path, monkeypatch):
    monkeypatch.setattr(csv_reader, "read_text", lambda *_: bytes(1 << 60))
    with pytest.raises(UserError, match=r"Memory ran out while reading .*items\.csv"):
        CsvClassification(path)


def test_the_summary_says_how_each_column_was_read(command, tmp_path):
    rows = "1,5;red;7;;a\n2;blue;8;;b\n3;red;9;;\n" * 10
    (tmp_path / "t.csv").write_text("x;colour;id;spare;y\n" + rows)
    arguments = {"path": str(tmp_path / "t.csv"), "ignore": ["id"]}
    status, output, _ = command("check", env_type="CsvClassification-v0", env_kwargs=arguments)
    lines = [
        "Read as numbers, with a decimal comma: x\n",
        "Read as categories: colour\n",
        "Read as the label: y\n",
        "Ignored: id, spare\n",
        "Classes: a, b\n",
        "Left out: 10 rows without a class\n",
    ]
    assert status == 0 and [output.count(line) for line in lines] == [1] * 6
