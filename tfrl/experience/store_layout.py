"""The arrays that a replay store needs, known before TensorFlow loads."""

import numpy as np

from tfrl.config.schema import TrainConfig
from tfrl.environment.actions import Action
from tfrl.environment.spec import EnvironmentSpec
from tfrl.experience.composite import StoredSteps
from tfrl.experience.replay_store import ReplayStore
from tfrl.networks.plan import plan_network


def make_store(config: TrainConfig, spec: EnvironmentSpec) -> ReplayStore:
    return ReplayStore(config.replay, blank_step(config, spec), 1 + config.has_endless_head)


def blank_step(config: TrainConfig, spec: EnvironmentSpec) -> StoredSteps:
    """One decision's zeros, without a leading axis."""
    network, actions = config.network, spec.actions
    towers = 1 + plan_network(network, spec.observations).is_separate
    state_size = network.recurrent_size * (1 + (network.recurrent_cell == "lstm")) * towers
    number, flag = np.zeros((), network.parameters_type), np.zeros((), bool)
    count = spec.component_count * config.is_off_policy
    return StoredSteps(
        observation=spec.blank_observation(),
        mask=np.zeros(spec.mask_size, bool),
        action=Action(
            np.zeros(
                actions.choice_count, np.min_scalar_type(max(actions.choice_sizes, default=0))
            ),
            np.zeros(actions.number_count, number.dtype),
        ),
        active=np.zeros(actions.component_count, bool),
        steps=np.zeros((), np.min_scalar_type(spec.config.repeats[-1])),
        terminated=flag,
        truncated=flag,
        reward=number,
        log_prob=number,
        value=number,
        target=number,
        state=np.zeros(state_size * network.network_has_internal_state, number.dtype),
        is_good=np.zeros(int(config.replay.replay_only_good_steps), bool),
        snapshot=np.zeros(spec.snapshot_size, np.uint8),
        components=np.zeros(count, number.dtype) if count else (),
    )
