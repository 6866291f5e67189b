"""--baselines with several agents: rules take the seats that the policy would."""

import pytest

from tests.support.game_runs import PERFECT, game, solved_nim
from tests.support.recorded import shown, summary
from tests.support.rig import page_data, rows, spec_of
from tfrl.config.outputs import CheckpointConfig
from tfrl.environment.supervisor import Supervisor
from tfrl.evaluation.baselines import Baselines, open_baselines
from tfrl.evaluation.plan import plan_of_validation
from tfrl.evaluation.rules.opponents import with_opponents
from tfrl.system.errors import UserError

RULES = "tests.support.game_rules"
GREEDY = "tests/support/envs/games.py:greedy_nim"


def statistics(name, entry, opponents=(), count=8, **flags):
    spec = with_opponents(spec_of(game(name), **flags), opponents, "opponent")
    plan = plan_of_validation(spec, CheckpointConfig(validation_episode_count=count), 1, 0)
    played = Baselines(open_baselines([entry], spec, True, ()), spec, plan, Supervisor(spec.config))
    played.raise_failures()
    return played.statistics[entry]


@pytest.mark.quick
@pytest.mark.parametrize("policies", [{}, {"*": "*"}])
def test_each_agent_has_its_own_instance_of_a_class(policies):
    found = statistics("Recall", f"{RULES}:Remember", agent_policies=policies)
    assert (found["return_first"], found["return_second"], found["extrinsic_reward"]) == (1, 1, 2)


@pytest.mark.quick
def test_a_dict_gives_unequal_agents_their_own_rules():
    found = statistics("Unequal", f"{RULES}:UNEQUAL", extrinsic_reward_manipulator="sign")
    assert found["return_picker"] == found["return_turner"] and found["manipulated_reward"] == 2
    assert (found["extrinsic_reward_min"], found["extrinsic_reward_max"]) == (2, 6)


@pytest.mark.quick
def test_a_random_baseline_does_not_mirror_a_random_opponent():
    # Twins draw exactly when their actions differ.
    assert 0.3 < statistics("Twins", "random", ["random"], 60)["draw_rate"] < 0.7


@pytest.mark.quick
@pytest.mark.parametrize(
    ("name", "rule", "message"),
    [
        ("Recall", "ONE_MEMORY", "Give its class"),
        ("Unequal", "INCOMPLETE", "has no rule for turner"),
        ("Unequal", "pick", "episode 0, at step 1, for turner.*name a dict"),
    ],
)
def test_a_rule_that_cannot_play_every_agent_is_refused(name, rule, message):
    with pytest.raises(UserError, match=message):
        statistics(name, f"{RULES}:{rule}")


def test_a_test_pairs_them_with_the_agent_against_its_opponents(shared_run, command, tmp_path):
    run = solved_nim(shared_run, tmp_path / "nim")
    flags = {"opponent": PERFECT, "env_kwargs": {"pile": 4}, "baselines": f"{GREEDY},{run}"}
    status, out, error = command(
        "test", log_dir=run, **flags, episode_count=10, save_episode_gif=False
    )
    assert status == 0 and not error
    greedy, itself = rows(run / "test_statistics.log")[-1]["baselines"].values()
    assert (greedy["loss_rate"], greedy["difference"], greedy["episodes_won"]) == (1, 1, 5)
    assert (itself["win_rate"], itself["rating"], itself["difference_high"]) == (0.5, 0, 0)
    assert f"The agent is better than {GREEDY}" in out and "loss_rate 1" in out
    (episode,) = shown(run, "baseline")
    steps = rows(episode / "episode.log")
    assert summary(episode)["compared_with"] == str(run)
    assert [("is_opponent" in each) for each in steps] == [False, True, False]
    assert steps[0]["action"] == 1 and steps[0]["value"] == pytest.approx(1, abs=0.3)


def test_training_reports_them_and_shows_the_rules_own_moves(train):
    rule = f"{RULES}:UNEQUAL"
    flags = {"show_episodes": "best", "save_episode_gif": False, "validation_episode_count": 4}
    run = train(env_type=game("Unequal"), baselines=rule, **flags)
    assert f"Baseline {rule} returns" in train.output and "warning" not in train.output
    (listed,) = page_data(run / "index.html")["baselines"]
    assert (listed["name"], listed["episodes_lost"]) == (rule, 4)
    picker, turner = rows(shown(run, "baseline")[0] / "episode.log")
    assert picker["action"] == picker["observation"]
    assert turner["action"] == [turner["observation"][0] - 100]
