"""The one network definition: inputs, the members, and the models beside them."""

import collections
from typing import NamedTuple

import keras
import tensorflow as tf

from tfrl import seeds
from tfrl.auxiliary.steps import AuxiliarySteps
from tfrl.auxiliary.tasks import make_task
from tfrl.config.schema import TrainConfig, task_name
from tfrl.environment.context import CONTEXT
from tfrl.environment.observations import Observation
from tfrl.environment.spec import EnvironmentSpec
from tfrl.experience.arrays import map_arrays
from tfrl.experience.lessons import SKEWED, SKEWED_LENGTH, kind_of
from tfrl.networks.deterministic import DeterministicModel
from tfrl.networks.encoders import LayerMaker, Layers, built
from tfrl.networks.inputs import HeadInput
from tfrl.networks.inverse import InverseModel
from tfrl.networks.member import Member, Outputs
from tfrl.networks.moments import RunningMoments
from tfrl.networks.novelty import Novelty
from tfrl.networks.plan import plan_network
from tfrl.networks.tower import Given, Tower


class Trunk(NamedTuple):
    """As in `AuxiliarySteps`."""

    observation: dict[str, tf.Tensor]
    encoded: tf.Tensor
    features: tf.Tensor


class ActorCritic:
    def __init__(self, config: TrainConfig, spec: EnvironmentSpec) -> None:
        self.spec = spec
        self.dtype = config.network.parameters_type
        self.plan = plan_network(config.network, spec.observations)
        make = LayerMaker(seeds.generator(config.run.seed, "weights"), self.dtype)
        self.inputs = {
            each.head.name: HeadInput(each, config.normalizers, self.dtype)
            for each in self.plan.heads
        }
        self.novelty = Novelty(config, self.plan) if config.novelty.intrinsic_reward else None
        self.members: list[Member] = []
        self.deterministic = None
        """Stands in for the members, off-policy."""
        if config.is_off_policy:
            self.deterministic = DeterministicModel(config, spec, self.plan, self.inputs, make)
        for _ in () if self.deterministic else spec.config.repeats:
            towers = [self._tower(config, side, make) for side in range(1 + self.plan.is_separate)]
            self.members.append(Member(config, spec, towers, make))
        self.state_size = sum(
            tower.state_size for each in self.members[:1] for tower in each.towers
        )
        self.return_moments = RunningMoments(1) if config.normalizers.normalize_rewards else None
        is_curious = config.replay.replay_priority == "curiosity"
        self.inverse = InverseModel(spec.actions, self.inputs, make) if is_curious else None
        self.tasks = {
            name: make_task(name, spec, self.inputs, self._example_steps(config, name), make)
            for name in config.auxiliary.auxiliary_tasks
        }
        self.variables = self._name_variables()

    def partition(self, name: str) -> list[keras.Variable]:
        """name: how their names begin, such as actor or normalizer."""
        return [each for path, each in self.variables.items() if path.startswith(f"{name}/")]

    @property
    def normalizers(self) -> dict[str, RunningMoments]:
        found = {f"observation_{i}": each.moments for i, each in enumerate(self.inputs.values())}
        found["return"] = self.return_moments
        if novelty := self.novelty:
            found |= {
                f"novelty_{i}": each.moments for i, each in enumerate(novelty.inputs.values())
            }
            found["intrinsic_return"] = novelty.return_moments
        return {name: moments for name, moments in found.items() if moments is not None}

    def reward_scale(self) -> tf.Tensor:
        """What extrinsic rewards are divided by."""
        return self.reward_scales()[0]

    def reward_scales(self) -> tf.Tensor:
        """[rewards]: the extrinsic reward's divisor, then the intrinsic reward's."""
        scales = [self.return_moments.spread() if self.return_moments else tf.ones((), tf.float64)]
        scales += [self.novelty.return_moments.spread()] if self.novelty else []
        return tf.cast(tf.stack(scales), self.dtype)

    def intrinsic_reward(self, observation: Observation) -> tf.Tensor:
        """[N]: the reward for reaching each of N observations."""
        assert self.novelty is not None
        return self.novelty.error(observation) / self.reward_scales()[1]

    def training_state(self) -> tf.Tensor | None:
        if self.novelty and self.members[0].towers[0].summary:
            return self.novelty.training_state()
        return None

    def given(
        self, observation: Observation, training: bool = False, restarts: tf.Tensor | None = None
    ) -> Given:
        """observation [T, B, ...]; restarts [T, B]."""
        shape, context = tuple(next(iter(observation.values())).shape[:2]), self.spec.context
        inputs = {name: each(observation[name]) for name, each in self.inputs.items()}
        history = None
        if context.history_size:
            history = tf.reshape(context.history(observation[CONTEXT]), (-1, context.history_size))
        return Given(shape, inputs, history, restarts, training, self.training_state(), {})

    def ownership(self, observation: Observation) -> list[tf.Tensor]:
        """For each member of an ensemble, bool [T, B]: where it acts."""
        member = self.spec.context.member(observation[CONTEXT])[..., 0]
        return [tf.equal(member, index) for index in range(len(self.members))]

    def __call__(
        self,
        observation: Observation,
        state: tf.Tensor,
        mask: tf.Tensor | None = None,
        restarts: tf.Tensor | None = None,
        **switches: bool,
    ) -> Outputs:
        if self.deterministic:
            return self.deterministic(self.given(observation), switches.get("critic", True))
        return self.unroll(observation, state, mask, restarts, **switches)[0]

    def unroll(
        self,
        observation: Observation,
        state: tf.Tensor,
        mask: tf.Tensor | None = None,
        restarts: tf.Tensor | None = None,
        *,
        actor: bool = True,
        critic: bool = True,
        training: bool = False,
    ) -> tuple[Outputs, Trunk]:
        """observation [T, B, ...]; state [B, S]; mask [T, B, logits]; restarts [T, B].

        The output of a part that is switched off has zero width.
        """
        given = self.given(observation, training, restarts)
        # Shapes are static, so every member sees every row. Only its own rows carry a gradient.
        result, *others = (member(given, state, mask, actor, critic) for member in self.members)
        for owns, own in zip(
            self.ownership(observation)[1:] if others else (), others, strict=True
        ):
            result = map_arrays(lambda a, b: tf.where(owns[..., None], a, b), own, result)  # noqa: B023
        outputs, (encoded, features) = result
        return outputs, Trunk(map_arrays(given.unflattened, given.inputs), encoded, features)

    def _tower(self, config: TrainConfig, side: int, make: LayerMaker) -> Tower:
        """The first member is the parent of the others, which are siblings."""
        summary, network = None, config.network
        if self.novelty and (size := config.novelty.training_state_size):
            (summary,) = built([make.dense(size, "tanh")], (self.novelty.state_size,))
        tower = Tower(
            self.plan, network, self.inputs, make, summary, self.spec.context.history_size
        )
        lent = network.share_with_parent, network.share_with_siblings
        for lender, blocks in zip(self.members, lent, strict=False):
            tower.borrow(lender.towers[side], blocks)
        return tower

    def _example_steps(self, config: TrainConfig, task: str) -> AuxiliarySteps:
        is_skewed, actions = kind_of(task) == SKEWED, self.spec.actions
        shape = SKEWED_LENGTH if is_skewed else config.replay.replay_sequence_length, 2
        observation = map_arrays(tf.constant, self.spec.blank_observation(shape[0] + 1, 2))
        outputs, trunk = self.unroll(observation, tf.zeros((2, self.state_size), self.dtype))
        return AuxiliarySteps(
            *trunk,
            tf.ones((shape[0] + 1, 2, actions.logit_count), tf.bool),
            tf.zeros((*shape, actions.choice_count), tf.int32),
            tf.zeros((*shape, actions.number_count), self.dtype),
            tf.zeros(shape, self.dtype),
            *[tf.zeros(shape, tf.bool)] * 2,
            *[outputs.value[:-1]] * 2,
        )

    def _name_variables(self) -> dict[str, keras.Variable]:
        """These names are part of the checkpoint format. A shared tower is the actor's."""
        blocks = self.deterministic.blocks() if self.deterministic else self._blocks_of_members()
        owner = "actor_shared" if len(self.members) > 1 else "actor"
        blocks |= {f"{owner}/task_{task_name(k)}/user": [v] for k, v in self.tasks.items()}
        if self.inverse:
            blocks["inverse/model"] = self.inverse.embedding.layers
        if self.novelty:
            blocks["intrinsic/predictor"] = self.novelty.predictor.layers
            blocks["intrinsic/target"] = self.novelty.target.layers
        blocks |= {f"normalizer/{name}": [each] for name, each in self.normalizers.items()}
        return {
            f"{block}/{index}": variable
            for block, layers in blocks.items()
            for index, variable in enumerate(_state_of(layers, is_users=block.endswith("/user")))
        }

    def _blocks_of_members(self) -> dict[str, Layers]:
        """Partitions are actor and critic, then actor_1 and so on, and actor_shared."""
        users = collections.defaultdict(list)
        for index, member in enumerate(self.members):
            for layers in member.blocks(lambda side, _: side).values():
                users[id(layers[0])].append(index)

        def owner(side: str, layers: Layers) -> str:
            first, *others = users[id(layers[0])]
            if others:
                return f"{side}_shared/{'siblings' if first else 'parent'}"
            return f"{side}_{first}" if first else side

        return {
            name: each for member in self.members for name, each in member.blocks(owner).items()
        }


def _state_of(layers: Layers, is_users: bool) -> list[keras.Variable]:
    """A user's layer may draw random numbers, and then its seed is state too."""
    return [each for layer in layers for each in (layer.variables if is_users else layer.weights)]
