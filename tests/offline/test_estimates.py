"""Fitted Q evaluation, on logs whose true values are known."""

import numpy as np
import pytest

from tests.offline.logs import read, tank, write
from tfrl.experience.log import Part
from tfrl.offline.estimation import estimator
from tfrl.offline.estimation.estimator import Estimator, describe_estimate
from tfrl.offline.estimation.evidence import Evidence
from tfrl.offline.validation import statistics_of


@pytest.fixture
def judge(tmp_path, monkeypatch):
    monkeypatch.setattr(estimator, "GRADIENT_STEPS", 400)

    def open_log(columns, gamma=0.8):
        log, spec = read(write(tmp_path / "log.csv", columns), held_out_share=0.3)
        own = Estimator(evidence := Evidence(log, Part.TEST, spec, gamma), 4, 1, "graph")

        def always(value):
            return own.estimate(spec.actions.encode([np.full(len(evidence.rows), value)]))

        always.estimator = own
        return always

    return open_log


@pytest.mark.quick
def test_a_gain_and_a_loss_are_found_through_a_delay_and_an_offset(judge):
    columns = tank(delay=True)
    always = judge(columns | {"reward": columns["reward"] + 1000})
    good, bad = always(1.0), always(-1.0)
    # The first two rewards are the log's doing, and have 36% of the weight.
    assert good["estimate"] == pytest.approx(1000 - 0.36 * 2, abs=0.3)
    assert bad["estimate"] == pytest.approx(1000 - 0.36 * 2 - 0.64 * 4, abs=0.5)
    assert (good["verdict"], bad["verdict"], good["measure"]) == (
        "better",
        "worse",
        "reward per step",
    )
    assert good["check"] == pytest.approx(good["logged"], abs=0.1) == pytest.approx(998, abs=0.3)
    assert 0 < good["gain_low"] < good["gain"] < good["gain_high"] and good["outside_share"] < 0.05

    far = always(columns["action"].max())
    assert far["verdict"] == "cannot tell" and far["outside_share"] > 0.5
    assert (
        "never tried" in describe_estimate(far)[0]
        and "estimated at" not in describe_estimate(far)[1]
    )
    assert "extrinsic_reward" not in statistics_of(far)
    assert statistics_of(far)["lower_bound"] <= far["logged"] < statistics_of(good)["lower_bound"]


@pytest.mark.parametrize(
    ("rule", "varies"),
    [
        (lambda wind, noise: wind, False),
        (lambda wind, noise: np.clip(3 * wind, -1, 2).round(2), False),
        (lambda wind, noise: 0 * wind, False),
        (lambda wind, noise: 1 * (wind > 0), False),
        (lambda wind, noise: wind + 0.3 * noise, True),
        (lambda wind, noise: 1 * ((wind > 0) ^ (noise > 1.6)), True),
        (lambda wind, noise: 1 * (noise > 0), True),
    ],
)
def test_an_operator_who_never_varied_is_noticed(judge, rule, varies):
    columns = tank()
    always = judge(columns | {"action": rule(columns["wind"], columns["action"])})
    assert ("never varied" not in always.estimator.doubt) == varies


def test_no_gain_is_claimed_from_such_a_log_or_from_a_small_one(judge):
    for columns, cause in ((tank(noise=0), "never varied"), (tank(400), "needs 200 in 5")):
        found = judge(columns)(1.0)
        assert found["verdict"] == "cannot tell" and cause in describe_estimate(found)[0]
        assert "extrinsic_reward" not in statistics_of(found)


def test_episodes_of_one_length_get_their_plain_return(judge):
    actions = np.random.default_rng(0).integers(2, size=2400)
    columns = {
        "episode": np.arange(2400) // 4,
        "x": actions[::-1],
        "action": actions,
        "reward": actions,
    }
    found = judge(columns | {"terminated": [0, 0, 0, 1] * 600})(1)
    assert found["measure"] == "return" and found["verdict"] == "better"
    assert (found["estimate"], found["logged"]) == pytest.approx((4, 2), abs=0.2)


def test_a_policy_that_avoids_the_end_gets_the_whole_horizon(judge):
    quits = np.random.default_rng(0).random(3000) < 0.4
    columns = {
        "x": np.sin(np.arange(3000)),
        "action": 1 * quits,
        "reward": [1] * 3000,
        "terminated": quits,
    }
    found = judge(columns)(0)
    assert found["measure"] == "discounted return"
    assert (found["estimate"], found["logged"]) == pytest.approx((5, 1 / (1 - 0.8 * 0.6)), abs=0.3)


@pytest.mark.parametrize("is_in_the_test", [True, False])
def test_a_rare_disaster_is_not_mistaken_for_a_gain(judge, is_in_the_test):
    """Each push pays 1, but a few end the episode at -500."""
    generator, rows = np.random.default_rng(0), []
    for episode in range(2000):
        for push in generator.integers(2, size=4):
            crashes = bool(push and generator.random() < 0.02)
            rows.append([episode, generator.normal(), push, -500 * crashes + push, crashes])
            if crashes:
                break
    names = "episode", "x", "action", "reward", "terminated"
    always = judge(dict(zip(names, np.array(rows, float).T, strict=True)))
    evidence = always.estimator.evidence
    if not is_in_the_test:
        evidence.reward[evidence.reward < 0] = 1
    found = always(1)
    assert found["measure"] == "return" and found["verdict"] != "better"
    assert (found["logged"] < -5) == is_in_the_test


@pytest.mark.parametrize("is_linear", [True, False])
def test_a_linear_plant_gives_a_second_opinion(judge, monkeypatch, is_linear):
    """Less heat saves 1 at once, and slowly cools the room by 2, which costs 4."""
    generator, room = np.random.default_rng(0), np.zeros(6000)
    heat = generator.normal(size=6000)
    for i in range(5999):
        effect = heat[i] if is_linear else abs(heat[i])
        room[i + 1] = 0.8 * room[i] + 0.4 * effect + 0.01 * generator.normal()
    always = judge({"room": room, "action": heat, "reward": -heat - room**2})

    def sees_only_the_saving(problem, _):
        return np.indices((2, *problem.weight.shape))[0] * 2.0

    monkeypatch.setattr(always.estimator, "_fit", sees_only_the_saving)
    found = always(-1.0)
    assert found["gain"] > 0.5 and (found["verdict"] == "better") != is_linear
    assert not is_linear or found["gain_low"] == pytest.approx(1 - 4 + room.var(), abs=0.6)


def test_a_fit_that_fails_its_check_is_not_believed(judge, monkeypatch):
    always = judge(tank())
    monkeypatch.setattr(
        always.estimator, "_fit", lambda problem, _: np.ones((2, *problem.weight.shape))
    )
    assert "fails its check" in always(1.0)["reason"]
