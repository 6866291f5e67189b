"""Opens --demonstrations as a `Log`, and describes its task as an environment's would be."""

import dataclasses
import itertools
from collections.abc import Callable

import gymnasium as gym
import numpy as np

from tfrl.environment.spec import EnvironmentSpec, agent_spaces
from tfrl.experience.batch import concatenate
from tfrl.experience.demonstration import Demonstration
from tfrl.experience.log import Log, Part, divide
from tfrl.runs.folder import RunFolder
from tfrl.runs.log_file import read_log
from tfrl.runs.settings.schema import TrainConfig
from tfrl.runs.spaces_file import read_spaces
from tfrl.spaces.actions import Action
from tfrl.spaces.masks import INFO
from tfrl.system.errors import UserError
from tfrl.system.files import user_path
from tfrl.training.demonstrations.logged import to_demonstration
from tfrl.training.demonstrations.minari_dataset import (
    declared_spaces,
    names_a_dataset,
    read_dataset,
)


def read_source(
    config: TrainConfig, is_stopping: Callable[[], bool]
) -> tuple[Log, EnvironmentSpec]:
    """Says how a table's columns are read."""
    own, path = config.demonstrations, user_path(config.demonstrations.demonstrations)
    if path.is_file():
        from tfrl.offline.reading.table_log import read_table_log  # Few runs need Arrow.

        if own.demonstration_count:
            raise UserError(
                "--demonstration_count is for a dataset's episodes. A table is read whole."
            )
        log, layout = read_table_log(path, config, is_stopping)
        spaces = layout.observed.space, layout.acted.space
        return log, _spec(
            config.with_environment(columns=layout), *spaces, INFO if log.mask.size else None
        )
    if not names_a_dataset(own.demonstrations):
        raise UserError(
            f"--demonstrations: there is no file or Minari dataset {own.demonstrations}. Give a "
            "CSV or Parquet file, or a dataset's folder or id."
        )
    for name, value in (
        *vars(config.offline).items(),
        ("demonstration_format", own.demonstration_format),
    ):
        if value:
            raise UserError(f"--{name} is for a table. A Minari dataset states what it holds.")
    spec = _spec(config, *declared_spaces(own.demonstrations))
    if sets := spec.observations.sets:
        raise UserError(f"'{sets[0].name}' is a set, which cannot be learned from a log.")
    single = config.with_environment(frame_stack=1, history_input=False)
    plain = _spec(single, spec.observations.space, spec.actions.space, spec.mask_source)
    logged = itertools.islice(read_dataset(own.demonstrations, plain), own.demonstration_count)
    if not (episodes := [to_demonstration(each, plain) for each in logged]):
        raise UserError(f"{own.demonstrations} holds no decisions.")
    return _joined(episodes, config), spec


def log_of_run(
    folder: RunFolder, config: TrainConfig, is_stopping: Callable[[], bool]
) -> tuple[Log, EnvironmentSpec]:
    """The run's own copy or, if that has been deleted, its source."""
    if (log := read_log(folder)) is None:
        return read_source(config, is_stopping)
    spec = read_spaces(folder).spec(config)
    return log, dataclasses.replace(spec, training=True, title=config.task_name)


def describe_parts(log: Log) -> str:
    learned, validated, tested = (int(log.part(each)["length"].sum()) for each in Part)
    count, kind = log.stretches["unit"][-1] + 1, "episodes" if log.is_episodic else "blocks"
    return (
        f"Decisions, in {count:,} {kind}: {learned:,} to learn from, {validated:,} to validate "
        f"on, {tested:,} to test on"
    )


def _spec(
    config: TrainConfig, observation: gym.Space, action: gym.Space, mask_source: str | None
) -> EnvironmentSpec:
    own = config.environment
    spaces = agent_spaces(own, observation, action, config.network.parameters_type)
    return config.agent.acting_in(
        EnvironmentSpec(own, True, *spaces, mask_source, title=config.task_name)
    )


def _joined(episodes: list[Demonstration], config: TrainConfig) -> Log:
    lengths = np.array([each.length for each in episodes])
    ends = np.cumsum(lengths)

    def with_end_rows(values: np.ndarray) -> np.ndarray:
        return np.insert(values, ends, 0, axis=0)

    choices, numbers = concatenate([each.action for each in episodes], 0)
    action = Action(
        with_end_rows(choices), with_end_rows(numbers.astype(config.network.parameters_type))
    )
    reward = with_end_rows(np.concatenate([each.step_rewards[:, 0] for each in episodes]))
    terminated = with_end_rows(np.concatenate([each.terminated for each in episodes]))
    is_decision, episode = (
        with_end_rows(np.ones(ends[-1], bool)),
        np.repeat(range(len(ends)), lengths + 1),
    )
    parts = divide(is_decision, terminated, episode, True, config.environment.held_out_share)
    observation, mask = concatenate([each[:2] for each in episodes], 0)
    return Log(
        observation, mask, action, reward, terminated, np.arange(len(reward)), np.empty(0), *parts
    )
