"""The action-repeat ensemble, and the blocks that its members share."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tfrl
from tests.support.agents import (
    RAW,
    assert_numpy_acts_as_the_graph,
)
from tests.support.envs import basic as envs
from tests.support.rig import QUICK, ReplayRig, Rig, player_data, rows, spec_of
from tests.support.weights import last_weights
from tfrl.environment.episodes import EpisodeStart
from tfrl.environment.stepping.runner import EnvRunner
from tfrl.report.render_process import replay_and_capture
from tfrl.spaces.context import CONTEXT

PATCHES = {
    "env_type": "tests.support.envs.basic:Patches",
    "ensemble_repeats": "1,2,3",
    "ensemble_review_interval": 4,
    "environment_count": 1,
}
MEMORY = {"network_has_internal_state": True, "recurrent_size": 4, "hidden_sizes": "8,8"}
# At repeat 3 until a review sees the rewards, then at 1 until one sees none, then at 2, then 3.
REPEATS = [3] * 8 + [1] * 8 + [2] * 4 + [3] * 7


@pytest.mark.parametrize(
    ("rule", "member", "rewards", "chosen"),
    [
        ("snap", 0, [0, 0, 0, 0], 1),
        ("snap", 2, [0, 0, 0, 0], 2),
        ("snap", 2, [0, 0, 0, 0.1], 0),
        ("snap", 2, [1, 0, -1, 0], 0),
        ("depletion", 0, [0, 0, 0, 0], 1),
        ("depletion", 1, [2, 3, 1, 1], 2),
        ("depletion", 1, [2, 2, 1, 1], 0),  # Twice the second half, and no more.
        ("depletion", 1, [1, 1, 0, 0], 0),  # The mean is not above the threshold.
        ("depletion", 2, [0, 1, 1, 1], 1),
        ("depletion", 0, [0, 1, 1, 1], 0),
    ],
)
@pytest.mark.parametrize("ops", [np, tf], ids=["numpy", "tensorflow"])
def test_the_switching_rules(rule, member, rewards, chosen, ops):
    flags = {"ensemble_switching": rule, "ensemble_depletion_threshold": 0.5}
    rules = spec_of(**PATCHES | flags).context
    assert rules.first.tolist() == [2, 0, 0, 0, 0]
    context, members = np.float32([[member, 0, 0, 0, 0]]), []
    for reward in rewards:
        context = rules.with_reward(context, np.float32([[reward]]), ops)
        members.append(int(context[0, 0]))
    assert members == [member] * 3 + [chosen] and not np.any(context[0, 1:])


def test_a_switch_cuts_the_batch_and_its_owner_bootstraps_it():
    with Rig(**PATCHES | {"batch_size": 27, "normalize_rewards": False}) as rig:
        for index, member in enumerate(rig.network.model.members):
            member.value_head.kernel.assign(0 * member.value_head.kernel)
            member.value_head.bias.assign([10.0 * index])
        collected = rig.collect()
    batch, trajectory = collected.batch, collected.batch.trajectory
    assert trajectory.steps[:, 0].tolist() == [*REPEATS[:-1], 2]
    assert np.flatnonzero(trajectory.truncated).tolist() == [7, 15, 19, 26]
    assert batch.value[[7, 8, 16, 20], 0, 0].tolist() == [20, 0, 10, 20]
    assert batch.final_value[[7, 15, 19], 0, 0].tolist() == [20, 0, 10]
    assert trajectory.final_observation["observation"][7, 0] == 24
    assert [each.summary["extrinsic_reward"] for each in collected.episodes] == [8]


@pytest.mark.parametrize("filler", [None, "1"])
def test_the_graph_world_switches_and_fills_as_the_python_one(filler):
    flags = PATCHES | {"env_type": "MountainCar-v0", "batch_size": 16, "max_episode_steps": 26}
    flags |= {"repeat_filler": filler, "history_input": True}
    with Rig(**flags) as rig:
        rollout = rig.workers[0].manager.collector.collect()
        player = EnvRunner(rig.spec, "")
    player.reset(EpisodeStart(0))
    player.env.unwrapped.state = rollout.world_state[0, 0]
    for time in range(16):
        assert_array_equal(player.observation[CONTEXT], rollout.observation[CONTEXT][time, 0])
        outcome = player.step(rollout.action.choices[time, 0, 0])
        assert outcome[2:6] == rollout.result[time, 0].tolist()[2:6]
        assert_allclose(player.env.unwrapped.state, rollout.final_world_state[time, 0], atol=1e-5)
    assert rollout.result["steps"][:, 0].tolist() == [3] * 4 + [1] * 12


def test_an_episode_that_ends_on_a_switch_is_filmed_again():
    with Rig(**PATCHES | {"max_episode_steps": 24, "show_episodes": "best"}) as rig:
        (episode,) = rig.collect().episodes
    assert replay_and_capture(rig.spec, episode.trace.build(), 10, render=False) is not None


def test_only_the_owner_trains_on_its_steps_fresh_or_replayed():
    rig = ReplayRig(**PATCHES | {"share_with_parent": "encoder", "hidden_sizes": "8,8"})
    owners = ["actor/", "critic/", "actor_1/", "actor_2/", "critic_2/", "actor_shared/"]

    def moved(learn):
        before = [rig.weights(each) for each in owners]
        learn()
        return [k for k, was in zip(owners, before, strict=True) if (rig.weights(k) != was).any()]

    assert moved(rig.learn) == ["actor_2/", "critic_2/", "actor_shared/"]
    collected = rig.collect()
    assert moved(lambda: rig.global_agent.update(collected.batch)) == [
        "actor/",
        "critic/",
        "actor_shared/",
    ]
    rig.replay.add(collected.composites[-1:])
    assert moved(rig.replay_due) == ["actor/", "critic/", "actor_shared/"]


def test_a_member_learns_the_same_whatever_the_others_rewards():
    def learned(others_reward):
        rig = Rig(**PATCHES | {"batch_size": 16})
        batch = rig.collect().batch
        batch.reward[8:] = others_reward
        rig.global_agent.update(batch)
        return rig.weights(("actor_2/", "critic_2/"))

    assert_array_equal(learned(0), learned(50))


def test_each_member_may_have_its_own_entropy_coefficient():
    def learned(**flags):
        rig = Rig(**PATCHES | {"batch_size": 16, "optimizer": "sgd", "learning_rate": 1} | flags)
        for member in rig.network.model.members:
            member.policy_head.bias.assign([1.0, 0.0])
        rig.learn()
        return rig.weights("actor/"), rig.weights("actor_2/")

    low, high = learned(entropy_coefficient=0), learned(entropy_coefficient=0.5)
    mixed = learned(ensemble_entropy_coefficients="0,0.1,0.5")
    assert_allclose(mixed, [low[0], high[1]], atol=1e-6)
    assert not np.allclose(low[1], high[1], atol=1e-4)


def test_shared_variables_exist_sync_and_are_saved_once(train):
    flags = (
        PATCHES | MEMORY | {"share_with_parent": "encoder", "share_with_siblings": "core,hidden"}
    )
    flags |= {"thread_count": 2, "environment_count": 2, "separate_actor_from_critic": False}
    with Rig(**flags) as rig:
        parent, first, second = (each.towers[0] for each in rig.network.model.members)
        assert parent.encoders is first.encoders is second.encoders
        assert parent.core is not first.core and first.core is second.core
        for variables in (rig.global_agent.variables, rig.workers[0].agent.variables):
            assert len(set(map(id, variables.values()))) == len(variables)
    flags |= {"thread_count": 1, "environment_count": 1}
    saved = last_weights(train(**flags, max_timestep=1, validation_episode_count=0))
    assert {k.rpartition("/")[0] for k in saved if k.startswith(("actor", "critic"))} == {
        "actor_shared/parent/encoder_0",
        *(f"actor_shared/siblings/{name}" for name in ("core", "hidden")),
        *(f"actor/{name}" for name in ("core", "hidden")),
        *(f"{side}{member}/head" for side in ("actor", "critic") for member in ("", "_1", "_2")),
    }


@pytest.mark.parametrize(
    "mode", [{"asynchronous": True}, {"algorithm": "a3c", "environment_count": 2}], ids=str
)
def test_it_combines_with_novelty_and_auxiliary_tasks(train, mode):
    flags = {"intrinsic_reward": True, "auxiliary_tasks": "value_replay", "max_timestep": 72}
    flags |= {"intrinsic_size": 8, "auxiliary_batch_size": 12, "validation_episode_count": 0}
    reports = rows(train(**PATCHES | flags | mode, normalizer_warmup_steps=0) / "metrics.jsonl")
    assert reports[-1]["predictor_loss"] > 0 and reports[-1]["value_replay_loss"] > 0


def test_the_numpy_policy_picks_each_rows_member():
    rig = Rig(**PATCHES | MEMORY | {"history_input": True, "batch_size": 24})
    assert_numpy_acts_as_the_graph(rig)


def test_tests_logs_policies_and_exports_cover_the_whole_ensemble(train, command):
    flags = {"algorithm": "a3c", "thread_count": 1, "max_timestep": 52, "replay_mean": 1}
    flags |= {"history_input": True, "learning_rate": 0.01, "replay_sequence_length": 2}
    folder = train(**PATCHES | MEMORY | flags, separate_actor_from_critic=False)
    (report,) = rows(folder / "metrics.jsonl")  # Of three batches: the first 24 of REPEATS.
    assert_allclose([report[f"repeat_{k}_share"] for k in (1, 2, 3)], [8 / 24, 4 / 24, 12 / 24])
    assert command("test", log_dir=folder, episode_count=1)[::2][0] == 0
    (episode,) = folder.glob("episodes/test*")
    log = rows(episode / "episode.log")
    assert [row["repeat"] for row in log] == REPEATS and (episode / "episode.gif").exists()
    assert player_data(episode)["members"] == [row["member"] for row in log]

    act = tf.saved_model.load(tfrl.export(folder)).signatures["serving_default"]
    state = np.zeros((1, act.structured_input_signature[1]["state"].shape[1]), np.float32)
    policy, env = tfrl.load_policy(folder), envs.Patches()
    seen, reward = env.reset()[0], 0
    for row in log:
        outputs = act(observation=seen[None], state=state, reward=np.float32([reward]))
        state = outputs["next_state"]
        assert policy.act(seen, reward=reward) == outputs["action"][0] == row["action"]
        assert policy.repeat == outputs["repeat"][0] == row["repeat"]
        assert_allclose(outputs["value"][0], row["value"], atol=1e-4)
        steps = [env.step(0) for _ in range(policy.repeat)]
        seen, reward = steps[-1][0], sum(each[1] for each in steps)
    with pytest.raises(tfrl.UserError, match="`reward`"):
        policy.act(seen)


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        ({"ensemble_repeats": "4,2"}, "rising"),
        ({"ensemble_repeats": "2,4", "action_repeat": 2}, "--action_repeat=1"),
        ({"share_with_parent": "encoder"}, "need an ensemble"),
        ({"ensemble_repeats": "2,4", "share_with_parent": "head"}, "encoder, core, hidden"),
        ({"ensemble_repeats": "2,4", "share_with_parent": "core"}, "no core"),
        ({"ensemble_repeats": "2,4", "share_with_siblings": "hidden"}, "two members"),
        ({"ensemble_repeats": "2,4", "ensemble_entropy_coefficients": "1"}, "needs 2"),
        (
            {"ensemble_repeats": "1,2", "env_type": "tests.support.envs.basic:Masked"},
            "--repeat_filler",
        ),
    ],
)
def test_what_cannot_work_is_refused(command, tmp_path, flags, advice):
    status, _, error = command("train", log_dir=tmp_path, **QUICK | flags)
    assert status == 2 and advice in error


def test_each_member_learns_the_value_of_a_steady_reward_whatever_its_repeat():
    flags = {"env_type": "tests.support.envs.basic:Base", "gamma": 0.5, "compilation": "graph"}
    flags |= {"ensemble_repeats": "1,2", "ensemble_review_interval": 2}
    rig = Rig(**flags | RAW, optimizer="sgd", learning_rate=0.3)
    rig.learn(100)
    batch = rig.collect().batch
    assert set(batch.trajectory.steps.flat) == {1, 2}
    assert_allclose(batch.value, 2, atol=0.02)
