"""The graph back end: a whole rollout, world and policy together, in one compiled call."""

from __future__ import annotations

import bisect
import uuid
from typing import Any, NamedTuple, Protocol

import cloudpickle
import numpy as np

from tfrl.environment.backends.base import step_result_dtype
from tfrl.environment.control import Calls, EnvironmentCall, apply_call
from tfrl.environment.episodes import Ending, numeric_fields, with_success
from tfrl.environment.graph_world import GraphWorld, make_twin
from tfrl.environment.opening.factory import make_environment
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.stepping.exploration import PolicyNoise
from tfrl.environment.stepping.rollout import Rollout
from tfrl.environment.stepping.runner import GOOD_STEP, repeat_filler
from tfrl.experience.batch import Scores, Trajectory
from tfrl.spaces.actions import Action
from tfrl.spaces.masks import check_some_action_is_legal
from tfrl.spaces.nesting import assemble, leaves, pick
from tfrl.spaces.observations import Observation
from tfrl.system.lazy import tf

_NO_LIMIT = 2**31 - 1


class GraphPolicy(Protocol):
    """What the graph back end needs of an agent."""

    network: Any

    def act(
        self, observation: Observation, mask: Any, state: Any, noise: Any
    ) -> tuple[Action, Any]: ...

    def score_graph(self, trajectory: Trajectory) -> Scores: ...

    def compile(self, name: str, function: Any) -> Any: ...


class _Carry(NamedTuple):
    """The state that passes from one step of the rollout loop to the next."""

    world: Any
    """[B, S]"""
    elapsed: Any
    """Int32 [B]: steps of the running episode."""
    memory: Any
    context: Any


class Unrolled(NamedTuple):
    """What a rollout's graph gives to Python: [T, B, ...]."""

    rows: Any
    """Each decision's states, action, rewards and flags, side by side."""
    seen: tuple[Observation, ...]
    """The observations, the final ones, and what the next rollout starts with."""
    masks: tuple[Any, Any]
    """Before each decision, and after it if the spec keeps that."""
    statistics: dict[str, Any]
    scores: Scores
    uncast: Observation


def _constants(world: GraphWorld) -> object:
    """A value that changes with any of the world's attributes, except inside a variable."""
    plain = {k: id(v) if hasattr(v, "assign") else v for k, v in vars(world).items()}
    try:
        return cloudpickle.dumps(plain)
    except Exception:  # Then it always counts as changed.
        return object()


class GraphCollector:
    """A `Collector` for a graph world."""

    def __init__(
        self,
        spec: EnvironmentSpec,
        policy: GraphPolicy,
        shape: tuple[int, int],
        noise: PolicyNoise,
        needs_reset_observation: bool,
        calls: Calls = (),
    ) -> None:
        """shape: T and B. needs_reset_observation: some return is non-episodic."""
        self._needs_reset_observation = needs_reset_observation
        self._spec = spec
        self._world: GraphWorld
        if spec.is_graph_world:
            self._world = make_environment(spec.config, spec.training).get_wrapper_attr("world")
        else:
            self._world = make_twin(spec.config.env_type)
        for call in calls:
            apply_call(self._world, call)
        self._policy = policy
        self._shape = shape
        self.noise = noise
        self._dtype = policy.network.dtype
        self._filler = repeat_filler(spec)
        self._compile("rollout")
        width = shape[1]
        first = self._world.reset(tf.constant(self._world_noise(noise, width)))
        memory = np.zeros((width, policy.network.state_size), self._dtype)
        context = np.tile(spec.context.first, (width, 1))
        self.carry = _Carry(np.array(first, np.float32), np.zeros(width, np.int32), memory, context)
        actions, self._world_size = spec.actions, first.shape[1]
        state_size = self._world_size + spec.context.size
        widths = [state_size, state_size, actions.choice_count, actions.number_count]
        self._column_ends = np.cumsum([*widths, spec.config.repeats[-1], 1, 1, 1]).tolist()

    def collect(self) -> Rollout:
        return self.advance(*self._unroll(self.carry, *self.draw_noise(self.noise)))

    def draw_noise(self, noise: PolicyNoise) -> tuple[np.ndarray, np.ndarray]:
        """A rollout's noise, for the actions and for the world."""
        (length, width), repeats = self._shape, self._spec.config.repeats[-1]
        actions = noise.draw(self._shape, self._dtype)
        return actions, self._world_noise(noise, length, repeats + 1, width)

    def advance(self, carry: _Carry, unrolled: Unrolled) -> Rollout:
        """Moves on by the results of `unroll_graph`, and checks and returns them as a rollout."""
        spec, shape, memory = self._spec, self._shape, self.carry.memory
        self.carry = carry
        rows, seen, masks, statistics, scores, uncast = unrolled
        for head in spec.observations.heads:
            if head.name in uncast:
                head.convert(uncast[head.name])
        before, after, choices, numbers, rewards, *flags = np.split(rows, self._column_ends, -1)
        result = np.empty(shape, step_result_dtype(spec))
        result["step_rewards"], result["raw_reward"] = rewards, rewards.sum(-1)
        for name, values in zip(
            ("is_over", "steps", "terminated", "truncated"), flags, strict=True
        ):
            result[name] = values[..., 0]
        before, after = before[..., : self._world_size], after[..., : self._world_size]
        self.noise.count(result["is_over"])
        result["is_flagged"] = statistics.get(GOOD_STEP, False)
        snapshot = np.empty((*shape, 0), np.uint8)
        if spec.snapshot_size:
            snapshot = before.astype(np.float64, order="C").view(np.uint8)
        if spec.mask_size:
            check_some_action_is_legal(spec.actions, masks[0])
        endings = {}
        for time, column in np.argwhere(result["is_over"]).tolist():
            last = numeric_fields({name: each[time, column] for name, each in statistics.items()})
            endings[time, column] = Ending(None, with_success(last))
        return Rollout(
            observation=seen[0],
            final_observation=seen[1],
            mask=masks[0],
            final_mask=masks[1],
            action=Action(choices.astype(np.int32), numbers),
            active=np.ones((*shape, spec.actions.component_count), bool),
            result=result,
            initial_state=memory,
            world_state=before,
            final_world_state=after,
            following_observation=seen[2],
            snapshot=snapshot,
            endings=endings,
            scores=scores,
        )

    def state(self) -> dict[str, Any]:
        return self.noise.state() | {"carry": self.carry._asdict()}

    def restore(self, state: dict[str, Any]) -> bool:
        self.noise.restore(state)
        saved = state.get("carry", {})
        # The run may come from another back end, or the world's code may have changed.
        fits = all(np.shape(saved.get(k)) == v.shape for k, v in self.carry._asdict().items())
        self.carry = _Carry(**saved) if fits else self.carry
        return fits

    def release(self) -> bool:
        return False

    def control(self, call: EnvironmentCall) -> list[Any]:
        """One world stands for all environments. The graph holds its plain values as constants."""
        before = _constants(self._world)
        answer = apply_call(self._world, call)
        if call.kind != "get" and _constants(self._world) != before:
            self._compile(f"rollout {uuid.uuid4()}")
        return [answer] * self._shape[1]

    def _compile(self, name: str) -> None:
        self._unroll = self._policy.compile(name, lambda *given: self.unroll_graph(*given)[:2])

    def _world_noise(self, noise: PolicyNoise, *shape: int) -> np.ndarray:
        return noise.generator.random((*shape, self._world.noise_size), np.float32)

    def unroll_graph(
        self, carry: _Carry, action_noise: tf.Tensor, world_noise: tf.Tensor
    ) -> tuple[_Carry, Unrolled, Trajectory, tf.Tensor]:
        """Runs and scores a whole rollout. The last result is the rewards, [T, B, repeats].

        action_noise [T, B, logits + numbers]; world_noise [T, repeats + 1, B, noise_size].
        """
        length = self._shape[0]

        def step(time: tf.Tensor, carry: _Carry, rows: tf.TensorArray) -> tuple[Any, ...]:
            carry, row = self._decide(carry, action_noise[time], world_noise[time])
            return time + 1, carry, rows.write(time, row)

        start = (tf.constant(0), carry, tf.TensorArray(self._dtype, length))
        _, last, written = tf.while_loop(lambda time, *_: time < length, step, start)
        # The loop writes one packed row a step. What follows from the states is computed after
        # it, for all steps at once.
        rows = tf.ensure_shape(written.stack(), (*self._shape, self._column_ends[-1] + 1))
        size, own = self._column_ends[0], self._world_size
        states = tf.reshape(rows[..., : 2 * size], (-1, 2 * size))
        before, after = (tf.cast(states[:, i : i + own], tf.float32) for i in (0, size))
        get_statistics: Any = getattr(self._world, "get_statistics", lambda _: {})
        derived = (
            self._observe(before, states[:, own:size]),
            self._observe(after, states[:, size + own :]),
            self._mask(before),
            self._mask(after) if self._spec.keeps_final_mask else self._mask(before)[:, :0],
            get_statistics(after),
        )
        observation, final_observation, mask, final_mask, statistics = tf.nest.map_structure(
            lambda x: tf.reshape(x, (*self._shape, *x.shape[1:])), derived
        )
        choices_start, choices_end, numbers_end = self._column_ends[1:4]
        following = self._observe(last.world, last.context) if self._needs_reset_observation else {}
        trajectory = Trajectory(
            observation,
            final_observation,
            mask,
            Action(
                tf.cast(rows[..., choices_start:choices_end], tf.int32),
                rows[..., choices_end:numbers_end],
            ),
            active=tf.ones((*self._shape, self._spec.actions.component_count), tf.bool),
            steps=tf.cast(rows[..., -3], tf.int32),
            terminated=rows[..., -2] > 0,
            truncated=rows[..., -1] > 0,
            initial_state=carry.memory[None],
            following_observation={name: each[None] for name, each in following.items()},
        )
        scores = self._policy.score_graph(trajectory)
        seen = observation, final_observation, following
        unrolled = Unrolled(
            rows, seen, (mask, final_mask), statistics, scores, self._uncast(before)
        )
        return last, unrolled, trajectory, rows[..., numbers_end : self._column_ends[4]]

    def _decide(
        self, carry: _Carry, action_noise: tf.Tensor, world_noise: tf.Tensor
    ) -> tuple[_Carry, tf.Tensor]:
        """One decision, with its repeats and any reset. Returns the carry and a packed row."""
        world, elapsed, memory, context = carry
        rules, repeats = self._spec.context, self._spec.config.repeats
        action, memory = self._policy.act(
            self._observe(world, context), self._mask(world), memory, action_noise
        )
        decoded = self._decode(action)
        terminated = is_over = is_switched = tf.zeros_like(elapsed, tf.bool)
        rewards = []
        for repeat in range(repeats[-1]):
            is_idle = is_over
            if finished := bisect.bisect_right(repeats, repeat):
                is_idle |= rules.member(context)[:, 0] < finished
            following, reward, ends = self._world.step(world, decoded, world_noise[repeat])
            world = tf.where(is_idle[:, None], world, following)
            rewards.append(tf.where(is_idle, 0.0, tf.cast(reward, tf.float32)))
            elapsed += tf.cast(~is_idle, tf.int32)
            terminated |= ends & ~is_idle
            is_over = terminated | (elapsed >= (self._spec.step_limit or _NO_LIMIT))
            decoded = decoded if self._filler is None else self._batched_filler()
        if rules.size:
            heads = [tf.cast(h.decode(action, tf), self._dtype) for h in self._spec.actions.heads]
            total = tf.cast(tf.add_n(rewards)[:, None], self._dtype)
            context = rules.with_reward(rules.with_action(context, heads, tf), total, tf)
        if rules.has_members:
            is_switched = rules.has_switched(carry.context, context)
        is_cut = is_over | is_switched
        columns = [*rewards, is_over, elapsed - carry.elapsed, terminated, is_cut & ~terminated]
        parts = [
            carry.world,
            carry.context,
            world,
            rules.with_previous_member(context, carry.context, tf),
            *action,
        ]
        parts += [each[:, None] for each in columns]
        row = tf.concat([tf.cast(part, self._dtype) for part in parts], axis=1)
        following_carry = _Carry(
            tf.where(is_over[:, None], self._world.reset(world_noise[-1]), world),
            tf.where(is_over, 0, elapsed),
            tf.where(is_cut[:, None], tf.zeros_like(memory), memory),
            tf.where(is_over[:, None], rules.first, context) if rules.size else context,
        )
        return following_carry, row

    def _observe(self, world: tf.Tensor, context: tf.Tensor) -> Observation:
        nested = self._world.observe(world)
        seen = {
            head.name: tf.reshape(tf.cast(pick(nested, head.path), head.dtype), (-1, *head.shape))
            for head in self._spec.observations.heads
        }
        return self._spec.context.add_to(seen, context)

    def _uncast(self, world: tf.Tensor) -> Observation:
        """The heads that `_observe` casts to integers, as the world gave them, for checking."""
        heads = [head for head in self._spec.observations.heads if head.dtype.kind != "f"]
        nested = self._world.observe(world) if heads else None
        given = {head: tf.convert_to_tensor(pick(nested, head.path)) for head in heads}
        return {head.name: each for head, each in given.items() if each.dtype != head.dtype}

    def _mask(self, world: tf.Tensor) -> tf.Tensor:
        if not self._spec.mask_size:
            return tf.zeros((world.shape[0], 0), tf.bool)
        actions, hook = self._spec.actions, getattr(self._world, "action_masks", None)
        given = hook(world) if hook else self._world.observe(world)["action_mask"]
        given = tf.reshape(given, (world.shape[0], -1))
        if given.shape[1] == actions.logit_count:
            return tf.cast(given, tf.bool)
        may_be_set = tf.cast(given, tf.bool)  # One entry for each MultiBinary bit.
        is_forced = actions.masks_force_bits and given.dtype != tf.bool
        may_be_clear = tf.not_equal(given, 1) if is_forced else tf.ones_like(may_be_set)
        return tf.reshape(tf.stack([may_be_clear, may_be_set], -1), (world.shape[0], -1))

    def _decode(self, action: Action) -> Any:
        heads = (
            tf.reshape(tf.cast(head.decode(action, tf), head.space.dtype), (-1, *head.space.shape))
            for head in self._spec.actions.heads
        )
        return assemble(self._spec.actions.space, heads)

    def _batched_filler(self) -> Any:
        space = self._spec.actions.space
        heads = (np.stack([pick(self._filler, path)] * self._shape[1]) for path, _ in leaves(space))
        return assemble(space, map(tf.constant, heads))
