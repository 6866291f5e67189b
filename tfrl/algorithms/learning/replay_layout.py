"""Derives the replay store's layout and rules from an agent's config, without TensorFlow."""

import numpy as np

from tfrl.algorithms.config import LearningConfig
from tfrl.environment.spec import EnvironmentSpec
from tfrl.experience.composite import CompositeRules, StoredSteps
from tfrl.experience.replay.admission import AdmissionRules
from tfrl.experience.replay.store import ReplayStore
from tfrl.spaces.actions import Action


def make_store(config: LearningConfig, spec: EnvironmentSpec) -> ReplayStore:
    end_rows = 2 if config.has_non_episodic_head else 1
    blank, stacked = blank_step(config, spec), stacked_heads(config, spec)
    return ReplayStore(config.replay, blank, end_rows, stacked)


def stacked_heads(config: LearningConfig, spec: EnvironmentSpec) -> list[str]:
    """The observation heads of which a row of the store holds only the newest frame."""
    # The row after a reset, which a non-episodic return needs, shares no frames with the others.
    is_stacked = spec.observations.frame_stack > 1 and not config.has_non_episodic_head
    return [head.name for head in spec.observations.heads if is_stacked]


def composite_rules(config: LearningConfig) -> CompositeRules:
    replay = config.replay
    return CompositeRules(
        config.composite_length,
        config.returns.episode_return,
        replay.replay_good_step_reach if replay.replay_only_good_steps else None,
        needs_reset_observation=config.has_non_episodic_head,
        keeps_components=config.is_off_policy,
        priority_source=replay.replay_priority,
    )


def admission_rules(config: LearningConfig) -> AdmissionRules:
    share = config.replay.replay_buffer_size // config.run.environment_count
    return AdmissionRules(config.replay, config.run.seed, max(1, share // config.composite_length))


def measures_new_steps(config: LearningConfig) -> bool:
    """Whether an off-policy learner must see new steps, to give them their first priorities."""
    replay = config.replay
    is_needed = replay.replay_new_priority == "measured" or replay.replay_admits_by_priority
    return config.is_off_policy and is_needed and replay.replay_priority != "uniform"


def blank_step(config: LearningConfig, spec: EnvironmentSpec) -> StoredSteps:
    """A stored decision of zeros, without a leading axis, which gives the shapes and types."""
    network, actions = config.network, spec.actions
    number, flag = np.zeros((), network.parameters_type), np.zeros((), bool)
    choice_type = np.min_scalar_type(max(actions.choice_sizes, default=0))
    choices = np.zeros(actions.choice_count, choice_type)
    count = spec.component_count if config.is_off_policy else 0
    return StoredSteps(
        observation=spec.blank_observation(),
        mask=np.zeros(spec.mask_size, bool),
        action=Action(choices, np.zeros(actions.number_count, number.dtype)),
        active=np.zeros(actions.component_count, bool),
        steps=np.zeros((), np.min_scalar_type(spec.config.repeats[-1])),
        terminated=flag,
        truncated=flag,
        reward=number,
        log_prob=number,
        value=number,
        target=number,
        state=np.zeros(config.state_size(spec), number.dtype),
        is_good=np.zeros(int(config.replay.replay_only_good_steps), bool),
        snapshot=np.zeros(spec.snapshot_size, np.uint8),
        components=np.zeros(count, number.dtype) if count else (),
        final_mask=np.zeros(spec.mask_size, bool) if spec.keeps_final_mask else (),
        is_first_visit=np.zeros(1, bool) if config.counts_visits else (),
    )
