"""Inputs and rewards that would not reach the network as they are meant."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tfrl
from tests.support.rig import QUICK, TINY, Rig, spec_of
from tests.support.surveys import env, task
from tfrl.commands.startup.fitting import fit_to_survey
from tfrl.environment.contract.survey import Neighbours, survey
from tfrl.runs.config_file import read_stored
from tfrl.runs.folder import RunFolder
from tfrl.runs.settings.resolve import resolve
from tfrl.system.errors import UserError


def test_a_wrapper_with_running_statistics_is_refused(refusal, train, command):
    assert "--normalize_observations" in refusal(**env("normalized"))
    assert "Centred" in refusal(**env("Guess"), env_wrappers="tests.support.envs.contract:Centred")
    assert command("check", **env("normalized"))[0] == 1
    folder = train(**env("normalized", frozen=True), max_timestep=16)
    with pytest.raises(UserError, match="NormalizeObservation"):
        tfrl.test(folder, {"env_kwargs": {"frozen": False}})


def test_tiny_observations_reach_the_network(train):
    folder = train(**env("Faint"))
    floor = read_stored(RunFolder(folder)).config.normalizers.observation_variance_floor
    assert floor < 1e-20 and "--observation_variance_floor" in train.output
    for given, spread in (floor, 1), (1e-8, 0):
        with Rig(**env("Faint"), observation_variance_floor=given) as rig:
            rig.global_agent.observe(batch := rig.collect().batch)
            seen = rig.network.prepare(batch.trajectory.observation).heads["observation"]
        assert_allclose(np.std(seen), spread, atol=1e-3)


def test_an_input_that_float32_rounds_away_gets_float64(train):
    folder = RunFolder(train(**env("FarOff"), max_timestep=16))
    assert read_stored(folder).config.network.parameters_type == "float64"


@pytest.mark.parametrize(
    ("flags", "remedy"),
    [
        (
            {"env_type": "tests.support.envs.contract:FarOff", "parameters_type": "float32"},
            "float64",
        ),
        ({"env_type": "tests.support.envs.contract:DimPicture"}, "255 twice"),
        (task("SelfCentred"), "--normalize_observations"),
    ],
)
def test_inputs_that_would_not_reach_the_network_are_refused(flags, remedy, command, tmp_path):
    status, _, error = command("train", **QUICK | flags, log_dir=tmp_path / "run")
    assert status == 2 and remedy in error and not (tmp_path / "run").exists()


@pytest.mark.quick
@pytest.mark.parametrize(
    ("prize", "flags", "normalizes"),
    [
        (1, {}, False),
        (1e-5, {}, True),
        (1e5, {}, True),
        (1e5, {"extrinsic_reward_manipulator": "clip"}, False),
        (1e-5, {"normalize_rewards": False}, False),
    ],
)
def test_td3_normalises_rewards_of_an_odd_size_unless_told_not_to(prize, flags, normalizes):
    flags = TINY | env("SteerGuess", prize=prize) | {"algorithm": "td3"} | flags
    spec = spec_of(**flags)
    fitted = fit_to_survey(resolve(flags), flags, spec, survey(spec, Neighbours.NONE))
    assert fitted.config.normalizers.normalize_rewards == normalizes


def test_tiny_rewards_only_warn_without_the_strict_contract(train):
    told = {"normalize_rewards": False, "strict_contract": False}
    train(**env("SteerGuess", prize=1e-5), algorithm="td3", replay_start=1000, **told)
    assert "--normalize_rewards" in train.output.partition("too little")[2]
