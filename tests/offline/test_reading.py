"""How a table becomes transitions and spaces."""

import datetime
import logging

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal
from optree import tree_map

from tests.offline.logs import START, counted, read, rise, shop, transitions, write
from tfrl.experience.log import Part, rows_of
from tfrl.offline.steps import observations_of, store_of
from tfrl.runs.settings.resolve import resolve
from tfrl.system.errors import UserError
from tfrl.worlds.tables import csv_reader, parquet_reader

WHOLE = [(row, row + 1) for row in range(199)]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "log.csv"


def without(columns, rows):
    return {name: np.delete(np.array(each, object), rows) for name, each in columns.items()}


def shuffled(columns):
    order = np.random.default_rng(0).permutation(len(columns["level"]))
    return {name: np.array(each, object)[order] for name, each in columns.items()}


def assert_same(first, second):
    tree_map(assert_array_equal, first._replace(lines=0), second._replace(lines=0))


@pytest.mark.quick
def test_no_transition_crosses_a_gap_or_a_failed_reading(path, caplog):
    columns = counted()
    columns["level"][20], columns["level"][30], columns["level"][35] = "Bad Input", "", -9999
    columns["action"][40], columns["reward"][50] = "I/O Timeout", "#DIV/0!"
    with caplog.at_level(logging.INFO, "tfrl"):
        log, spec = read(write(path, without(columns, range(100, 110))))
    lost = {19, 20, 29, 30, 34, 35, 40, 50, *range(99, 110)}
    assert transitions(log) == [each for each in WHOLE if each[0] not in lost]
    assert "level has failed readings: 3, from line 22 on" in caplog.text
    assert "when advances by 600 s. Gaps: 1" in caplog.text
    assert spec.actions.space == spaces.Box(0, 12.25, (1,), np.float64)
    assert_allclose(spec.actions.decode_heads(log.action)[0][:3, 0], [0, 0.25, 0.5], atol=1e-6)
    assert_array_equal(log.reward[:3], [0, -0.125, -0.25])


@pytest.mark.parametrize(
    "spelling",
    ["%d/%m/%Y %H:%M", "%m/%d/%y %I:%M:%S %p", "%d-%b-%y %H:%M:%S", "%d.%m.%Y, %H:%M:%S,5", "%H:%M",
     "%Y-%m-%dT%H:%M:%SZ", "%a, %B %d, %Y %H:%M +0100", "%s"],
)  # fmt: skip
def test_times_may_be_spelled_in_any_way(path, spelling):
    times = [(START + datetime.timedelta(minutes=10 * i)).strftime(spelling) for i in range(200)]
    columns = {"Timestamp": times} | {k: v for k, v in counted().items() if k != "when"}
    log, spec = read(write(path, without(columns, [70])))
    assert transitions(log) == WHOLE[:69] + WHOLE[71:]
    assert spec.config.columns.observed.names == ["level"]


def test_a_date_and_a_time_of_day_are_one_time(path):
    clean = read(write(path, columns := counted()))[0]
    day, hour = zip(*map(str.split, columns.pop("when")), strict=True)
    assert_same(read(write(path, {"day": day, "hour": hour} | columns))[0], clean)


def test_the_files_order_form_and_size_change_nothing(path, tmp_path, monkeypatch):
    columns = counted() | {"shift": ["Late", "early", "late", "EARLY"] * 50}
    clean = read(write(path, columns))[0]
    assert_array_equal(clean.observation["choices"][:4, 0], [1, 0, 1, 0])
    monkeypatch.setattr(csv_reader, "PART_SIZE", 2500)
    monkeypatch.setattr(parquet_reader, "_CELLS_IN_A_PART", 400)
    commas = {k: [str(x).replace(".", ",") for x in v] for k, v in columns.items()}
    for changed in (columns, {k: v[::-1] for k, v in columns.items()}, shuffled(columns), commas):
        assert_same(read(write(path, changed, delimiter=";"))[0], clean)
    assert_array_equal(read(write(path, columns))[0].lines, np.arange(2, 202))
    stamps = pa.array(columns["when"]).cast(pa.timestamp("s")).cast(pa.timestamp("ms", "UTC"))
    pq.write_table(pa.table(columns | {"when": stamps}), tmp_path / "log.parquet")
    assert_same(read(tmp_path / "log.parquet")[0], clean)


def test_parquets_lists_are_columns_and_its_nulls_failed_readings(tmp_path):
    columns = counted()
    seen = [[each, 1.0] for each in columns.pop("level")]
    seen[5], seen[9][1] = None, np.nan
    others = {"tags": [[], [1]] * 100, "blob": [b"\xff"] * 200}
    pq.write_table(pa.table(columns | others | {"obs": seen}), tmp_path / "log.pq")
    with pytest.raises(UserError, match=r"'tags'.*several lengths"):
        read(tmp_path / "log.pq")
    log, spec = read(tmp_path / "log.pq", demonstration_format={"ignore": list(others)})
    assert spec.config.columns.observed.names == ["obs[0]", "obs[1]"]
    assert transitions(log) == [each for each in WHOLE if each[0] not in (4, 5, 8, 9)]


def test_a_clock_that_is_set_back_cuts_the_log_and_mixes_no_rows(path):
    columns = counted()
    columns["when"] = columns["when"][:100] + columns["when"][94:194]
    assert transitions(read(write(path, columns))[0]) == WHOLE[:99] + WHOLE[100:]


def test_interleaved_units_need_their_column_named(path):
    columns = counted()
    columns |= {"when": np.repeat(columns["when"][:100], 2), "dryer": ["A", "B"] * 100}
    with pytest.raises(UserError, match="'when' repeats, so the rows seem to be of several"):
        read(write(path, columns), observation_columns="level")
    log = read(path, demonstration_format={"stream": "dryer"})[0]
    assert sorted(transitions(log)) == [(row, row + 2) for row in range(198)]


def test_irregular_times_are_refused_unless_ignored(path):
    seconds = np.random.default_rng(0).choice([10, 10, 900], 200).cumsum()
    with pytest.raises(UserError, match="'time' is irregular"):
        read(write(path, counted() | {"when": ["x"] * 200, "time": seconds}))
    assert transitions(read(path, demonstration_format={"ignore": ["time", "when"]})[0]) == WHOLE


LENGTHS = [8, 5] * 16
EPISODE = np.repeat(range(32), LENGTHS)
STEP = np.concatenate([range(each) for each in LENGTHS])
IS_LAST = np.diff(EPISODE, append=-1) != 0


@pytest.mark.parametrize(
    ("marks", "true_ends"),
    [
        ({"Episode ID": EPISODE, "terminal": IS_LAST & (STEP == 7)}, STEP == 7),
        ({"done": IS_LAST}, STEP == 4),  # The longest have met a time limit.
        ({"not_done": ~IS_LAST, "timeout": IS_LAST & (STEP == 4)}, STEP == 7),
        ({"step": STEP}, (STEP == 4) & (EPISODE < 31)),
        ({"batch": EPISODE}, (STEP == 4) & (EPISODE < 31)),
    ],
)
def test_how_episodes_end(path, marks, true_ends):
    columns = {k: v for k, v in counted(208).items() if k != "when"} | marks
    log, spec = read(write(path, columns))
    expected = [
        (i, None if IS_LAST[i] else i + 1) for i in range(208) if true_ends[i] or not IS_LAST[i]
    ]
    assert transitions(log) == expected and not log.is_episodic
    assert spec.config.columns.observed.names == ["level"]


@pytest.mark.parametrize(
    "flags", [{}, {"reward_column": "-reward"}, {"reward_function": lambda row, _: -row["reward"]}]
)
@pytest.mark.parametrize("marks", [{}, {"terminated": [0, 0, 0, 0, 1] * 40}])
def test_a_reward_that_comes_only_at_the_end_is_kept(path, flags, marks):
    columns = counted() | {"episode": np.arange(200) // 5, "reward": [0, 0, 0, 0, -999] * 40}
    log, spec = read(write(path, columns | marks), **flags)
    assert log.reward[log.terminated].tolist() == [999 if flags else -999] * 40
    assert spec.config.columns.observed.names == ["level"] and log.is_episodic


def test_a_failed_last_reward_moves_no_ending(path):
    columns = counted() | {"terminated": [0, 0, 0, 0, 1] * 40}
    columns["reward"][4] = "Bad Input"
    assert transitions(read(write(path, columns))[0])[3:5] == [(3, 4), (5, 6)]


def test_streams_have_no_endings_and_episodes_may_need_two_columns(path):
    columns = {k: v for k, v in counted(400).items() if k != "when"}
    columns |= {"machine": np.arange(400) // 10, "order": np.arange(400) % 10 // 5}
    log = read(write(path, columns), demonstration_format={"stream": "machine"})[0]
    assert len(transitions(log)) == 360 and not (log.terminated.any() or log.is_episodic)
    log = read(path, demonstration_format={"episode": ["machine", "order"]})[0]
    assert len(transitions(log)) == 320 and log.is_episodic


def test_a_last_row_without_an_action_is_the_last_observation(path):
    columns = counted() | {"truncated": [0, 0, 0, 1, 0] * 40}
    columns["action"][4::5] = columns["reward"][4::5] = [""] * 40
    assert transitions(read(write(path, columns))[0]) == [x for x in WHOLE if x[0] % 5 < 4]


def test_next_columns_are_never_observed_and_allow_any_order(path):
    columns = counted() | {"next_level": np.arange(1, 201) * 2.0}
    del columns["when"]
    log, spec = read(write(path, shuffled(columns)))
    assert spec.config.columns.observed.names == ["level"]
    assert sorted(transitions(log)) == [*WHOLE, (199, 200)]


def test_the_flags_name_the_columns(path):
    columns = counted() | {"b": [7, 1] * 100, "Valve (%)": [3, 9, 27, 81] * 50, "kpi": [5] * 200}
    flags = {
        "action_columns": "valve (%)",
        "observation_columns": "b,level",
        "reward_column": "KPI",
    }
    log, spec = read(write(path, columns), **flags)
    assert_array_equal(log.observation["observation"][:2], [[7, 0], [1, 2]])
    assert spec.config.columns.acted.columns[0].options == (3, 9, 27, 81)
    assert set(log.reward) == {5} and log.action.choices[:4, 0].tolist() == [0, 1, 2, 3]
    stated = {"categories": "b", "missing": [81, "x"], "time": "level"}
    log, spec = read(path, **flags | {"observation_columns": "b", "demonstration_format": stated})
    assert spec.config.columns.observed.columns[0].options == (1, 7)
    assert log.stretches["length"].sum() == 150


def test_a_row_of_totals_widens_no_range(path):
    columns = {name: [*each, 9e5] for name, each in counted().items()}
    columns["when"][-1] = "Total"
    log, spec = read(write(path, columns))
    assert transitions(log) == WHOLE and spec.config.columns.observed.columns[0].high == 398


def test_notes_and_empty_columns_are_left_out_and_said_to_be(path, caplog):
    columns = counted() | {"note": [f"note {i}" for i in range(200)], "lab": [1.5] + [""] * 199}
    columns |= {"return_to_go": np.sin(range(200)), "next_y": np.cos(range(200))}
    with caplog.at_level(logging.INFO, "tfrl"):
        assert transitions(read(write(path, columns))[0]) == WHOLE
    assert "Ignored: note (over 100 different texts), lab (mostly empty), return_" in caplog.text
    assert caplog.text.count("comes after the decision") == 2


@pytest.mark.parametrize("function", [rise, "tests.offline.logs:rise"])
def test_a_reward_may_be_a_function_of_a_row_and_the_next(path, function):
    columns = counted() | {"note": ["big", "small", "big", "small", "big"] * 40}
    del columns["reward"]
    log = read(
        write(path, without(columns, [9])), reward_function=function, observation_columns="level"
    )[0]
    assert log.reward[:10].tolist() == [3, 2, 3, 2, 3, 3, 2, 3, 0, 3]
    with pytest.raises(UserError, match=r"failed at .*log.csv, line 2.*'note'"):
        read(write(path, counted()), reward_function=function)


def test_masks(path):
    columns = counted() | {
        "action": [0, 2] * 100,
        **{f"mask_{i}": [i != 1] * 200 for i in range(3)},
    }
    log, spec = read(write(path, columns))
    assert spec.actions.space == spaces.Discrete(3) and log.mask[0].tolist() == [True, False, True]
    with pytest.raises(UserError, match="line 3: the action is one that its mask forbids"):
        read(write(path, columns | {"action": [0, 1] * 100}))


@pytest.mark.parametrize(
    ("change", "flags", "message"),
    [
        ({"action": None}, {}, "Name what the policy is to set, with --action_columns"),
        ({"reward": None}, {}, "Name one --reward_column"),
        ({}, {"action_columns": "levle"}, "no column 'levle'. Did you mean"),
        ({}, {"action_columns": "level", "reward_column": "level"}, "and again by --reward_column"),
        ({}, {"observation_columns": "when"}, "holds times"),
        ({"reward": ["good"] * 200}, {}, "holds no numbers"),
        (
            {"level": [1.5, "Bad Input"] * 100},
            {"observation_columns": "level"},
            "0 whole decisions.*'level' has 100 failed",
        ),
        ({"level": [f"{i}.5 m" for i in range(200)]}, {}, "'0.5 m' is not a plain number"),
        ({"reward": [f"{i}.5{'-' * (i % 2)}" for i in range(200)]}, {}, "'1.5-' is not a plain"),
        ({"cost": -np.array(counted()["reward"])}, {}, "'cost' goes with the reward exactly"),
        ({"machine": list("ABCD") * 50}, {}, "'machine' takes its values in turn"),
        ({"reward": [1, 2, -9999, 3] * 50}, {}, "line 4: the reward -9999 may be a code"),
        ({"reward": ["", "", "", 3] * 50}, {}, "Write 0 where nothing was paid"),
        ({"level": ["[1, 2]"] * 200}, {}, "is a list"),
        ({}, {"demonstration_count": 5}, "A table is read whole"),
        ({}, {"algorithm": "sac"}, "SAC learns by acting.*iql, td3_bc or bc"),
        ({}, {"baselines": "random"}, "--baselines needs an environment"),
        ({}, {"env_type": "CartPole-v1", "reward_column": "a"}, "with no --env_type"),
        ({}, {"reward_column": "a", "reward_function": "b:c"}, "Give either"),
    ],
)
def test_refusals(path, change, flags, message):
    write(path, {k: v for k, v in (counted() | change).items() if v is not None})
    with pytest.raises(UserError, match=message):
        read(path, **flags)


@pytest.mark.parametrize("columns", [counted(3000), shop()], ids=["stream", "episodes"])
def test_the_parts_share_no_decision_and_each_covers_the_whole_time(path, columns):
    flags = {"action_columns": "action" if "action" in columns else "mode"}
    log = read(write(path, columns), **flags)[0]
    parts = [log.part(each) for each in Part]
    assert_allclose(
        [x["length"].sum() / len(log.reward) for x in parts], [0.7, 0.15, 0.15], atol=0.02
    )
    assert not set.intersection(*({*each["unit"]} for each in parts[::2]))
    assert all(np.ptp(each["start"]) > 0.7 * len(log.reward) for each in parts)
    assert_same(read(path, seed=9, **flags)[0], log)
    assert not len(read(path, held_out_share=0, **flags)[0].part(Part.TEST))


def test_draws_are_of_the_learning_part_and_as_the_policy_would_see_them(path):
    flags = {"frame_stack": 3, "history_input": True, "extrinsic_reward_manipulator": "scale:8"}
    log, spec = read(write(path, counted()), **flags)
    config, learned = resolve({"demonstrations": str(path)} | flags).config, log.part(Part.LEARNING)
    drawn = store_of(log, learned, config.agent, spec).draw_uniformly(
        2000, 1, np.random.default_rng(0)
    )
    rows, seen = drawn.ids[0], drawn.trajectory.observation
    assert set(rows) == {row for a, n in learned[["start", "length"]] for row in range(a, a + n)}
    assert_array_equal(drawn.reward[0], -(rows % 100))
    assert_array_equal(drawn.trajectory.final_observation["observation"][0, :, -1, 0], 2 * rows + 2)
    places = len(rows_of(learned)) - 1 - (rows_of(learned)[::-1] == rows[:, None]).argmax(1)
    for name, each in observations_of(log, learned, spec).items():
        assert_array_equal(seen[name][0], each[places])
    late = np.argmax(rows % 20 > 2)
    assert seen["observation"][0, late, :, 0].tolist() == [2 * rows[late] - k for k in (4, 2, 0)]
    assert_allclose(seen["#context"][0, late, 0], (rows[late] - 1) % 50 / 24.5 - 1, atol=1e-6)
