"""How a new run's settings follow its environment."""

import pytest

import tfrl
from tests.support.rig import QUICK, TINY, rows, spec_of
from tests.support.task_runs import env
from tfrl.commands.startup.fitting import fit_to_spaces, fit_to_survey
from tfrl.environment.contract.survey import Neighbours, survey
from tfrl.environment.contract.verdict import with_findings
from tfrl.runs.settings.resolve import resolve

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(
    ("length", "flags", "count"),
    [(2, {}, 20), (5, {}, 8), (2, {"validation_episode_count": 3}, 3)],
)
def test_a_validation_affords_a_quarter_of_the_steps_between_two(length, flags, count):
    flags = TINY | env("Wage", length=length) | {"save_interval_step": 160} | flags
    spec = spec_of(**flags)
    fitted = fit_to_survey(resolve(flags), flags, spec, survey(spec, Neighbours.NONE))
    assert fitted.config.checkpoints.validation_episode_count == count


@pytest.mark.parametrize(
    ("name", "flags", "shape"),
    [
        ("basic:Corridor", {}, (4, 32)),
        ("basic:Corridor", {"algorithm": "ppo", "max_timestep": 10**6}, (16, 256)),
        ("basic:Corridor", {"algorithm": "ppo", "max_timestep": 10**5}, (8, 256)),
        ("basic:Corridor", {"preset": "none"}, (1, 128)),
        ("basic:Corridor", {"environment_count": 1}, (1, 128)),
        ("basic:Corridor", {"batch_size": 20}, (1, 20)),
        ("basic:Corridor", {"validation_episode_count": 0}, (1, 128)),  # None were compared.
        ("contract:ClassState", {}, (1, 128)),
        ("faulty:Unseeded", {}, (1, 128)),
    ],
)
def test_the_general_preset_adds_environments_that_have_proved_independent(name, flags, shape):
    flags = {"env_type": f"tests.support.envs.{name}", "algorithm": "dqn"} | flags
    spec = spec_of(flags["env_type"], algorithm=flags["algorithm"])
    findings = survey(spec, Neighbours.SAME_PROCESS)
    resolved = fit_to_spaces(resolve(flags), spec, flags)
    config = fit_to_survey(resolved, flags, with_findings(spec, findings), findings).config
    assert (config.run.environment_count, config.batches.batch_size) == shape


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({}, (0.94, 0.6, 32)),
        ({"gamma": 0.99, "environment_count": 2}, (0.99, 0.6, 2)),
        ({"env_kwargs": {"arrivals": 200}}, (0.99, 0.95, 32)),
    ],
)
def test_short_episodes_that_choose_among_entities_get_a_short_horizon(flags, expected):
    task = {"env_type": "examples/dispatch.py:Dispatch", "action_entities": "observation"} | flags
    spec = spec_of(**task)
    findings = survey(spec, Neighbours.SAME_PROCESS)
    resolved = fit_to_spaces(resolve(task), spec, task)
    config = fit_to_survey(resolved, task, with_findings(spec, findings), findings).config
    assert (
        config.returns.gamma,
        config.returns.gae_lambda,
        config.run.environment_count,
    ) == expected


def test_very_short_episodes_are_validated_in_numbers(tmp_path):
    flags = {k: v for k, v in QUICK.items() if k != "validation_episode_count"}
    flags |= env("Wage", length=1) | {"save_interval_step": 160}
    folder = tfrl.train(None, flags | {"log_dir": tmp_path / "run"}).log_dir
    assert len(rows(folder / "validations.jsonl")[0]["returns"]) == 40
