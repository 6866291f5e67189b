"""A run keeps to the columns, classes, scales and split of the table that it trained on."""

import json

import gymnasium as gym
import numpy as np
import pytest

import tfrl
from tests.support.rig import rows, spec_of
from tfrl.config.environment import TABLE
from tfrl.environment.opening.factory import make_environment
from tfrl.environment.table_layout import read_layout, write_layout
from tfrl.evaluation.rules.rule import check_fits
from tfrl.runs.config_file import read_stored, write_config
from tfrl.runs.folder import RunFolder
from tfrl.runs.settings.resolve import resolve
from tfrl.system.errors import UserError
from tfrl.worlds.csv_classification import CsvClassification

HEADER = ["n", "odd", "colour", "kind"]
ROWS = [[n, n % 2, ("blue", "green", "red")[n % 3], "abc"[n // 20]] for n in range(60)]


def write(path, lines=ROWS, header=HEADER, order=(0, 1, 2, 3)):
    path.write_text("".join(",".join(str(x[i]) for i in order) + "\n" for x in [header, *lines]))
    return str(path)


def seen(env):
    """For each row's n: its observation with every feature revealed, and its class's action."""
    found = {}
    for item in range(env.get_dataset_size()):
        env.reset(options={"data_id": item})
        observation = [env.step(feature)[0] for feature in range(3)][-1]
        action = env.get_action_names().index(f"predict {env.get_test_result()['label']}")
        found[env.data.table.features[0].values[env._row]] = observation.tolist(), action
    return found


@pytest.fixture
def again(tmp_path):
    """Opens another file as a run on ROWS would."""
    write_layout(tmp_path, CsvClassification(write(tmp_path / "first.csv")).data.layout)

    def run(*arguments, training=False, options=None, **named):
        path = write(tmp_path / "second.csv", *arguments, **named)
        return CsvClassification(path, run=str(tmp_path), training=training, **options or {})

    return run


@pytest.mark.quick
def test_columns_are_matched_by_name(again, tmp_path):
    wanted = seen(CsvClassification(str(tmp_path / "first.csv"), training=False))
    lines = [[*row, "note"] for row in reversed(ROWS)]
    changed = seen(again(lines, [*map(str.upper, HEADER), "extra"], (3, 1, 0, 2, 4)))
    assert list(changed.items()) == list(wanted.items())


@pytest.mark.quick
def test_fewer_rows_categories_and_classes_keep_their_meaning(again, tmp_path):
    wanted = seen(CsvClassification(str(tmp_path / "first.csv"), training=False))
    kept = [row for row in ROWS if row[2] != "blue" and row[3] != "a"]
    assert seen(again(kept)) == {row[0]: wanted[row[0]] for row in kept if row[0] in wanted} != {}


@pytest.mark.quick
def test_no_row_changes_its_split(again):
    trained, held_out = (set(seen(again(training=flag))) for flag in (True, False))
    relabelled = [[*row[:3], "b" if row[0] in trained else row[3]] for row in ROWS]
    lines = relabelled + [[n, 0, "red", "a"] for n in range(100, 200)]
    tested = set(seen(again(lines, options={"test_share": 0.6})))
    assert held_out < tested and not tested & trained
    with pytest.raises(UserError, match="test on rows that the run was trained on"):
        again(options={"split_seed": 1})


@pytest.mark.quick
@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"header": ["n", "even", "colour", "kind"]}, "trained on it: .* no column 'odd'"),
        (
            {"lines": [*ROWS, [1, 1, "red", "z"]]},
            "line 62.*'z' is new to the run, which knows a, b",
        ),
        ({"lines": [*ROWS, [1, 1, "pink", "a"]]}, "line 62.*'pink' is new to the run"),
        ({"lines": [[1, "yes", "red", "a"]] * 2}, "'yes' is not a number"),
        ({"options": {"ignore": ["odd"]}}, "reads the column 'odd' in another way"),
    ],
)
def test_what_the_run_does_not_know_is_refused(again, change, complaint):
    with pytest.raises(UserError, match=complaint):
        again(**change)


@pytest.mark.quick
def test_a_damaged_layout_is_named(again, tmp_path):
    (tmp_path / "table.json").write_text("{}")
    with pytest.raises(UserError, match=r"table\.json is damaged"):
        again()


def test_every_use_of_a_run_reads_the_table_as_training_did(train, command, tmp_path):
    path, swapped = write(tmp_path / "t.csv"), write(tmp_path / "s.csv", order=(1, 0, 3, 2))
    folder = train(env_type=TABLE, env_kwargs={"path": path})
    layout = read_layout(folder)

    def results(**flags):
        assert command("test", log_dir=folder, show_episodes="none", **flags)[0] == 0
        return rows(folder / rows(folder / "test_statistics.log")[-1]["file"])

    assert results() == results(env_kwargs={"path": swapped})

    policy = tfrl.load_policy(folder)
    unmatched = {"path": swapped, "label": "kind"}
    mask = np.ones(6, bool)
    with pytest.raises(UserError, match='Give the environment "run"'):
        policy.act(gym.make(TABLE, **unmatched).reset(seed=0)[0], mask)
    assert policy.act(gym.make(TABLE, path=swapped, run=folder).reset(seed=0)[0], mask) in range(6)
    with pytest.raises(UserError, match="other columns"):
        check_fits(RunFolder(folder), "baselines", spec_of(TABLE, env_kwargs=unmatched))

    assert (
        read_layout(
            train("next", initialize_from=folder, env_type=TABLE, env_kwargs={"path": swapped})
        )
        == layout
    )
    write(
        tmp_path / "t.csv", ROWS + [[n, 0, "red", "a"] for n in range(99, 119)], order=(3, 2, 1, 0)
    )
    train(env_type=TABLE, env_kwargs={"path": path}, max_timestep=64, resume=True)
    assert read_layout(folder) == layout
    assert len(read_layout(folder).trained) > len(layout.trained)

    assert command("export", log_dir=folder)[0] == 0
    table = json.loads((folder / "export/signature.json").read_text())["table"]
    assert [each["name"] for each in table["features"]] == HEADER[:3]


@pytest.mark.quick
@pytest.mark.parametrize(
    ("lacking", "classes"),
    [
        (["strict_tables"], ("b", "é")),
        (["strict_tables", "drop_unlabelled_rows"], ("NA", "b", "é")),
    ],
)
def test_an_earlier_run_reads_its_file_as_it_did(tmp_path, lacking, classes):
    (tmp_path / "t.csv").write_text("x,kind\n" + "1,é\n2,b\n3,NA\n" * 5, "cp1252")
    config = resolve({"env_type": TABLE, "env_kwargs": {"path": str(tmp_path / "t.csv")}}).config
    with pytest.raises(UserError, match='"encoding"'):
        make_environment(config.environment, training=True)
    write_config(RunFolder(tmp_path), config, 0)
    stored = json.loads((tmp_path / "config.json").read_text())
    stored["config"] = {k: v for k, v in stored["config"].items() if k not in lacking}
    (tmp_path / "config.json").write_text(json.dumps(stored))
    env = make_environment(read_stored(RunFolder(tmp_path)).located().environment, training=True)
    assert env.unwrapped.data.layout.classes == classes
