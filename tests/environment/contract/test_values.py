"""Observations that their space does not hold, and action spaces that change."""

import json
import re

import pytest

import tfrl
from tests.support.envs import contract as contract_envs
from tests.support.rig import Rig
from tests.support.surveys import TEST, env, returns_of_test
from tfrl.config import environment as environment_config
from tfrl.system.errors import UserError

FATAL = [kind for kind in contract_envs.WRONG_VALUES if kind != "outside"]
CAUSE = "holds only|unknown category"


@pytest.mark.parametrize("kind", FATAL)
@pytest.mark.parametrize("env_type", ["tests.support.envs.contract:WrongValue", "WrongValue-v0"])
def test_a_value_that_its_space_cannot_hold_is_refused_whenever_it_comes(kind, env_type):
    with Rig(env_type=env_type, env_kwargs={"kind": kind, "at": 20}) as rig:
        rig.collect(), rig.collect()
        with pytest.raises(UserError, match=CAUSE):
            rig.collect()


@pytest.mark.parametrize("kind", ["fraction as byte", "unknown category"])
def test_a_wrong_value_is_refused_in_subprocesses_tests_and_policies(kind, train, command):
    flags = env("WrongValue", kind=kind, at=4) | {"env_backend": "subprocess"}
    with Rig(**flags) as rig, pytest.raises(UserError, match=CAUSE):
        rig.collect()
    folder = train(**env("WrongValue", kind=kind, at=1000), max_timestep=16)
    with pytest.raises(UserError, match=CAUSE):
        tfrl.test(folder, TEST | {"env_kwargs": {"at": 3}})
    _, right, wrong = contract_envs.WRONG_VALUES[kind]
    policy = tfrl.load_policy(folder)
    assert policy.act(right) in (0, 1)
    with pytest.raises(UserError, match=CAUSE):
        policy.act(wrong)
    status, out, err = command("check", **env("WrongValue", kind=kind, at=3))
    assert status and re.search(CAUSE, out + err)


def test_a_wrong_value_is_refused_on_the_graph_back_end():
    with (
        Rig(env_type="tests.support.layers:HalvesWorld") as rig,
        pytest.raises(UserError, match=CAUSE),
    ):
        rig.collect()


@pytest.mark.parametrize("kind", ["fraction as byte", "unknown category"])
def test_a_terminal_observation_may_be_anything_finite(kind):
    with Rig(**env("WrongValue", kind=kind, only_terminal=True)) as rig:
        assert len(rig.collect().episodes) == 2


def test_a_number_outside_its_box_warns_once_and_is_passed_on(caplog):
    with Rig(**env("WrongValue", kind="outside"), thread_count=2) as rig:
        batches = [rig.collect(thread).batch for thread in (0, 1, 0)]
    assert all((each.trajectory.observation["observation"] == 7).all() for each in batches)
    assert caplog.text.count("outside its space") == 1
    assert "Entry 0 is 7, and the space allows -1 to 1" in caplog.text


@pytest.mark.parametrize("field", ["observation", "reward"])
def test_a_non_finite_number_names_environment_step_and_field(field):
    rig = Rig(env_type="tests.support.envs.faulty:Faulty", env_kwargs={"fault": field, "at": 12})
    rig.collect()
    with pytest.raises(
        UserError, match=f"Environment 0 gave a NaN or infinite {field} at its step 12"
    ):
        rig.collect()


def test_a_space_that_is_set_in_reset_is_the_one_used():
    with Rig(**env("ChangesSpace", when="reset")) as rig:
        assert set(rig.collect().batch.trajectory.action.choices.flat) == {0, 1, 2}


@pytest.mark.parametrize("when", ["reset", "step", "in place"])
@pytest.mark.quick
def test_a_space_that_changes_later_is_refused(when):
    with Rig(**env("ChangesSpace", when=when, at=10)) as rig:
        rig.collect()
        with pytest.raises(UserError, match="action_masks"):
            rig.collect()


@pytest.fixture
def warnings(monkeypatch):
    monkeypatch.setattr(environment_config, "warn_once", (warned := []).append)
    return warned


@pytest.mark.parametrize(
    ("flags", "fault"),
    [
        (env("WrongValue", kind="fraction as byte"), "holds only whole numbers from 0 to 255"),
        (env("ChangesSpace", when="reset"), "The action space has changed"),
    ],
)
def test_without_the_strict_contract_a_fault_only_warns(flags, fault, warnings):
    with Rig(**flags, strict_contract=False) as rig:
        assert rig.collect().step_count == 16
    assert "cannot be trusted" in warnings[0] and fault in warnings[0]


@pytest.mark.parametrize(
    "flags",
    [
        env("normalized") | {"network_configuration": "tests.support.layers:AlwaysNoisy"},
        env("ClassState"),
    ],
)
def test_a_run_from_before_the_contract_opens_with_a_warning(flags, train, command, warnings):
    folder = train(**flags, strict_contract=False, max_timestep=16)
    faults = set(warnings)
    assert len(faults) == len(flags) - 1
    stored = json.loads((folder / "config.json").read_text())
    del stored["config"]["strict_contract"]
    (folder / "config.json").write_text(json.dumps(stored))
    warnings.clear()
    assert len(returns_of_test(folder)) == 4
    assert command("train", log_dir=folder, max_timestep=32, resume=True)[0] == 0
    assert set(warnings) >= faults and "cannot be trusted" in warnings[0]
