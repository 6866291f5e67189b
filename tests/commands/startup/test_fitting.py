"""How a new run's settings follow its environment."""

import pytest

import tfrl
from tests.support.rig import QUICK, TINY, rows, spec_of
from tests.support.task_runs import env
from tfrl.commands.startup.fitting import fit_to_survey
from tfrl.environment.contract.survey import Neighbours, survey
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


def test_very_short_episodes_are_validated_in_numbers(tmp_path):
    flags = {k: v for k, v in QUICK.items() if k != "validation_episode_count"}
    flags |= env("Wage", length=1) | {"save_interval_step": 160}
    folder = tfrl.train(None, flags | {"log_dir": tmp_path / "run"}).log_dir
    assert len(rows(folder / "validations.jsonl")[0]["returns"]) == 40
