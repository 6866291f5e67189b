"""The built-in algorithms use only what a user's file can, and that is documented."""

import ast
import inspect
import re
import shutil

import pytest

import tfrl
from tests.support.agents import last_report
from tests.support.game_runs import game
from tests.support.q_values import SMALL_UPDATES, QRig
from tests.support.rig import QUICK, ROOT, Rig
from tests.support.weights import assert_same_weights
from tfrl.algorithms import toolkit
from tfrl.algorithms.built_in import sac
from tfrl.algorithms.compatibility import ALGORITHM_KINDS, CONFLICTS, SEVERAL_AGENTS
from tfrl.algorithms.registry import ALGORITHMS
from tfrl.cli import compatibility_page
from tfrl.runs.settings.resolve import resolve
from tfrl.training.worker_group import WorkerGroup

BUILT_IN = sorted((ROOT / "tfrl/algorithms/built_in").glob("*.py"))
HANDED_IN = {"toolkit", "batch", "minibatch", "make", "view", "actions", "head"}
OWN = """
from tfrl.algorithms import toolkit
from tfrl.algorithms.built_in.dqn import DQN

class Nets(toolkit.Networks):
    def __init__(self, make):
        self.q = {declaration}

    def policy(self, view):
        return {policy}

    def value(self, view, policy):
        return policy[:, :1]

class Mine(DQN):
    network_type = Nets
"""


def test_a_copy_of_sacs_file_trains_to_the_same_weights(train, tmp_path):
    copy = shutil.copy(inspect.getfile(sac), tmp_path / "copy.py")
    flags = SMALL_UPDATES | {"env_type": "Pendulum-v1", "max_episode_steps": 6}
    flags |= {"minibatch_count": 2, "compilation": "graph", "initial_temperature": 0.2}
    flags |= {"process_count": 2}
    copied = train("copied", **flags, algorithm=f"{copy}:SAC")
    assert "temperature does nothing" not in train.output
    assert_same_weights(train(**flags, algorithm="sac"), copied)
    heir = train(
        "heir", **QUICK | {"env_type": "Pendulum-v1"}, initialize_from=copied, trust_code=copy
    )
    assert tfrl.load_policy(heir, trust_code=[copy]).act([1, 0, 0]).shape == (1,)


@pytest.mark.quick
def test_the_built_in_algorithms_use_only_documented_members():
    guide = "".join(path.read_text() for path in ROOT.glob("docs/extending*.md"))
    documented = set(re.findall(r"\w+", " ".join(re.findall(r"`+([^`]+)`+", guide))))
    nodes = [node for path in BUILT_IN for node in ast.walk(ast.parse(path.read_text()))]
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    used = {each.attr for each in attributes if getattr(each.value, "id", "") in HANDED_IN}
    public = {name for name in (*dir(tfrl.Algorithm), *dir(toolkit)) if not name.startswith("_")}
    assert not [each.attr for each in attributes if re.match(r"_[a-z]", each.attr)]
    assert (used | public) - documented == set()


@pytest.mark.parametrize(
    ("declaration", "policy", "message"),
    [
        ("make.estimator('q', 2)", "self.q(view)", "Nets: Name an estimator as in"),
        ("make.estimator('critic/q', 3)", "self.q(view)", "policy() must give [N, 2]"),
        ("make.estimator('critic/q', 2)", "toolkit.tf.tanh(self.q(view))", "with view.ops"),
        ("[make.estimator('critic/q', 2) for _ in 'ab']", "0", "Two estimators are called"),
        ("make.estimator('critic/q', 2, normalization='x')", "0", "normalization is one of"),
        ("make.estimator('critic/q', 2, width=3)", "0", "width"),
    ],
)
def test_a_mistake_in_own_networks_is_named(command, tmp_path, declaration, policy, message):
    (tmp_path / "own.py").write_text(OWN.format(declaration=declaration, policy=policy))
    flags = QUICK | {"algorithm": f"{tmp_path}/own.py:Mine", "log_dir": tmp_path / "run"}
    status, _, error = command("train", **flags)
    assert status == 2 and message in error and not (tmp_path / "run").exists()


def test_the_guides_example_learns_under_a_mask_and_with_memory(train, tmp_path):
    guide = (ROOT / "docs/extending_toolkit.md").read_text()
    (tmp_path / "twin_q.py").write_text(re.search(r"```python\n(.*?)```", guide, re.DOTALL)[1])
    flags = SMALL_UPDATES | {"env_type": "tests.support.envs.probes:Narrowing", "gamma": 0}
    flags |= {"network_has_internal_state": True, "recurrent_size": 4, "replay_sequence_length": 2}
    flags |= {"compilation": "graph", "learning_rate": 0.03, "minibatch_count": 16}
    folder = train(**flags, algorithm=f"{tmp_path}/twin_q.py:TwinQ", max_timestep=160)
    assert last_report(folder)["validation_extrinsic_reward"] == 1 + 2


class LateTargets(toolkit.Networks):
    """The first critic has no target, and the second has the actor's name."""

    def __init__(self, make):
        self.v = make.estimator("critic/v", 1)
        self.q, self.pi = (make.estimator(f"{side}/main", 2) for side in ("critic", "actor"))
        self.target_q, self.target_pi = make.target(self.q), make.target(self.pi)

    def policy(self, view):
        return self.pi(view)

    def value(self, view, policy):
        return self.v(view)


class Plain(toolkit.Algorithm):
    off_policy = True

    def loss(self, batch):
        return -batch.log_prob


class WithLateTargets(Plain):
    network_type = LateTargets


@pytest.mark.quick
def test_any_estimator_may_have_a_target_under_memory():
    flags = {"env_type": "CartPole-v1", "network_has_internal_state": True, "recurrent_size": 4}
    batch = QRig(**flags, algorithm=f"{__name__}:WithLateTargets").transitions()
    networks, view = batch.networks, batch.view
    for online, target in ((networks.q, networks.target_q), (networks.pi, networks.target_pi)):
        assert online(view).numpy().tolist() == target(view).numpy().tolist()


@pytest.mark.quick
def test_one_instance_for_several_policies_gets_the_actions_of_all():
    flags = {"env_type": game("Nim"), "agent_policies": {"*": "*"}, "validation_opponents": "none"}
    batch = QRig(**flags, algorithm=f"{__name__}:Plain").transitions()
    assert batch.taken.choices.numpy().tolist() == batch.actions.choices[0].numpy().tolist()
    assert batch.active_choices.numpy().sum(1).tolist() == [1] * 16


class OnePolicy(toolkit.Networks):
    def __init__(self, make):
        size = make.actions.logit_count + 2 * make.actions.number_count
        self.pi, self.v = make.estimator("actor/pi", size), make.estimator("critic/v", 1)

    def policy(self, view):
        return self.pi(view)

    def value(self, view, policy):
        return self.v(view)


class InItsOwnSpaces(Plain):
    network_type = OnePolicy

    def build(self):
        self.frozen = self.frozen_policy()

    def loss(self, batch):
        own = batch.networks.pi(batch.view)[None]
        for policy in (batch.policy, self.frozen(batch), batch.next.policy):
            flat = toolkit.tf.concat([policy.logits, policy.means, policy.log_stds], -1)
            assert flat.shape == own.shape
        assert batch.actions.choices[0].shape == batch.taken.choices.shape
        assert batch.actions.numbers[0].shape == batch.taken.numbers.shape
        assert list(batch.observation) == list(batch.next.observation) == ["observation"]
        joint = batch.renewed(is_joint=True)
        gap = toolkit.tf.abs(batch.log_prob - joint.log_prob)
        return {"loss": -batch.log_prob, "gap": gap}


class InJointSpaces(tfrl.LossTerm):
    def loss(self, minibatch):
        assert minibatch.policy.logits.shape[-1] and minibatch.policy.means.shape[-1]
        return minibatch.policy.entropy()


@pytest.mark.quick
def test_each_policys_instance_sees_its_own_spaces_and_a_term_the_joint_ones():
    flags = {"algorithm": f"{__name__}:InItsOwnSpaces", "loss_terms": f"{__name__}:InJointSpaces"}
    rig = QRig(**flags, env_type=game("Unequal"), validation_opponents="none")
    assert rig.update()["gap"] < 1e-6


class SharesGradients(toolkit.Algorithm):
    network_type, shares_gradients = OnePolicy, True

    def build(self):
        self.level = toolkit.keras.Variable(1.0)

    def loss(self, batch):
        return batch.mean(self.level * (batch.networks.v(batch.view)[0, 0] - 100) ** 2)


@pytest.mark.quick
def test_shared_gradients_train_each_policys_own_networks():
    flags = {"algorithm": f"{__name__}:SharesGradients", "asynchronous": True}
    rig = Rig(**flags, env_type=game("Unequal"), validation_opponents="none")
    variables = rig.network.variables | rig.global_agent.learner.own_variables
    before = {name: each.numpy() for name, each in variables.items()}
    WorkerGroup(rig.global_agent, rig.workers, None).update(rig.collect().batch)
    moved = {k.split("/")[0] for k, each in variables.items() if (each.numpy() != before[k]).any()}
    assert moved >= {"critic", "critic_1", "algorithm_level", "algorithm_level_1"}


class ValuesByTarget(sac.SoftActorCritic):
    def value(self, view, policy):
        return self.targets[0](view, policy[:, : self.size])


class ActsOnTarget(sac.SAC):
    network_type = ValuesByTarget


def test_with_memory_a_target_network_cannot_act():
    flags = {"algorithm": f"{__name__}:ActsOnTarget", "network_has_internal_state": True}
    with pytest.raises(tfrl.UserError, match="cannot run a target network with memory"):
        Rig(**flags, env_type="Pendulum-v1")


def test_own_networks_must_be_importable_for_tests_and_exports(tmp_path):
    class Local(sac.SAC):
        pass

    with pytest.raises(tfrl.UserError, match="Move it into a file"):
        tfrl.train("Pendulum-v1", {"algorithm": Local, "log_dir": tmp_path / "run"})


def test_the_table_of_what_works_with_what_is_current():
    page = (ROOT / "docs/compatibility.md").read_text()
    assert page == compatibility_page.markdown() + "\n", "run `make docs`"


NO_FLAGS = {*ALGORITHM_KINDS, SEVERAL_AGENTS}
VALUES = {"auxiliary_tasks": "pixel_control", "ensemble_repeats": "1,2", "action_repeat": 2}
VALUES |= {"replay_mean": 1, "demonstrations": "random", "baselines": "random"}


def flags_of(*options):
    pairs = (each.partition("=") for each in options if each != SEVERAL_AGENTS)
    return {"preset": "none", "use_GAE": False} | {k: v or VALUES.get(k, True) for k, _, v in pairs}


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_the_flags_that_the_table_allows_are_accepted_and_the_others_refused(algorithm):
    needed = ["demonstrations"] * ALGORITHMS[algorithm].offline
    for option in compatibility_page.OPTIONS:
        flags = flags_of(option, *needed) | {"algorithm": algorithm}
        if conflict := compatibility_page.conflict_of(algorithm, option):
            with pytest.raises(tfrl.UserError, match=re.escape(conflict.reason)):
                resolve(flags)
        else:
            assert resolve(flags).config.choice.algorithm == algorithm


@pytest.mark.parametrize(
    "conflict", [each for each in CONFLICTS if each.first not in NO_FLAGS], ids=str
)
def test_options_that_exclude_each_other_are_refused_with_the_reason(conflict):
    for option in conflict.options:
        with pytest.raises(tfrl.UserError, match=re.escape(conflict.reason)):
            own = {"algorithm": "dqn"} if conflict.first == "hindsight" else {}
            resolve(flags_of(conflict.first, option) | own)
