"""`tfrl check` describes an environment, and finds its faults."""

import pytest

from tests.support.rig import QUICK


def test_check_describes_a_sound_environment(command):
    status, output, _ = command(
        "check", env_type="tests.support.envs.basic:Recall", network_has_internal_state=True
    )
    assert status == 0
    for part in (
        "seen/0: category",
        "Leaves out story",
        "force: Gaussian",
        'observation["action_mask"]',
        "LSTMCell 64",
        "no renderer",
    ):
        assert part in output
    assert "Rendering works: RGB, ASCII, a map" in command("check")[1]


@pytest.mark.parametrize(
    ("fault", "findings"),
    [
        ("observation", ["NaN or infinite observation at step 3"]),
        ("reward", ["reward is inf"]),
        ("outside", ["outside its space", "odd scale"]),
    ],
)
def test_check_finds_faults(command, fault, findings):
    status, output, _ = command(
        "check", env_type="tests.support.envs.faulty:Faulty", env_kwargs={"fault": fault}
    )
    assert status == 1 and all(finding in output for finding in findings)


def test_check_survives_a_renderer_that_crashes(command):
    assert (
        "Rendering failed"
        in command("check", env_type="tests.support.envs.faulty:CrashingRenderer")[1]
    )


@pytest.mark.parametrize(
    ("slip", "advice"),
    [
        ("no info", "info is a dict"),
        ("late mask", "reset() too"),
        ("no statistics", "must return a dict"),
        ("sys.exit", "SystemExit"),
    ],
)
def test_an_environments_slips_fail_with_their_cause(command, tmp_path, slip, advice):
    flags = {"env_type": "tests.support.envs.faulty:Sloppy", "env_kwargs": {"slip": slip}}
    for status, _, error in (
        command("train", log_dir=tmp_path, **QUICK | flags),
        command("check", **flags),
    ):
        assert status and advice in error
