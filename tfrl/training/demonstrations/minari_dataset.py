"""Finds and reads Minari datasets, which must be of the environment's own spaces."""

import contextlib
import dataclasses
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from tfrl.environment.opening.extras import import_extra
from tfrl.environment.spec import EnvironmentSpec
from tfrl.evaluation.rules.rule import agents_of
from tfrl.spaces.masks import INFO, OBSERVATION, read_mask
from tfrl.spaces.nesting import LeafPath, bounds, leaves, path_name, pick
from tfrl.spaces.observations import MASK_KEY
from tfrl.system.errors import UserError, one_line
from tfrl.system.files import user_path
from tfrl.training.demonstrations.logged import LoggedEpisode

AGENT_KEY = "agent"
"""Among the infos: whose trajectory an episode is, by name or as an index of `possible_agents`."""
_ID = re.compile(r"(\w[-\w]+/)*[-\w]+-v\d+")
_METADATA = "metadata.json"
_UNBOUNDED = 1e30
"""One version of an environment writes a missing bound as infinity, another as a huge number."""


def import_minari() -> Any:
    return import_extra("minari", "minari", "A Minari dataset")


def names_a_dataset(entry: str) -> bool:
    return bool(_data_folder(user_path(entry)) or _ID.fullmatch(entry))


def folder_of_id(dataset_id: str) -> Path:
    """Where `minari.load_dataset` looks for it."""
    if not _ID.fullmatch(dataset_id):
        raise UserError(f"'{dataset_id}' is no Minari id. Write it as in shop/my-rule-v0.")
    return import_minari().storage.datasets_root_dir.get_dataset_path(dataset_id)


def _data_folder(folder: Path) -> Path | None:
    return next((each for each in (folder / "data", folder) if (each / _METADATA).is_file()), None)


@contextlib.contextmanager
def _opened(entry: str) -> Iterator[Any]:
    """entry: a dataset's folder, or the id of one on this machine. Nothing is downloaded."""
    storage = import_minari().dataset.minari_storage.MinariStorage
    if not (folder := _data_folder(user_path(entry)) or _data_folder(folder_of_id(entry))):
        raise UserError(
            f"There is no Minari dataset {entry}, here or in {folder_of_id(entry)}. "
            f"If it is a public one, run: pip install 'minari[hf]' && minari download {entry}"
        )
    try:
        # Without these, Minari would import and run whichever environment the file names.
        if not storage.read_raw_metadata(folder).keys() >= {"observation_space", "action_space"}:
            raise UserError(f"The Minari dataset {entry} does not state its spaces.")
        yield import_minari().MinariDataset(folder)
    except (UserError, MemoryError):
        raise
    except Exception as error:
        raise UserError(f"Minari cannot read {entry}. {one_line(error)}") from None


def declared_spaces(entry: str) -> tuple[gym.Space, gym.Space, str | None]:
    """The dataset's observation space and action space, and where it holds any masks."""
    with _opened(entry) as dataset:
        first = next(dataset.iterate_episodes(), None)
        holders = {INFO: first.infos, OBSERVATION: first.observations} if first else {}
        found = (k for k, v in holders.items() if isinstance(v, dict) and MASK_KEY in v)
        return dataset.observation_space, dataset.action_space, next(found, None)


def read_dataset(entry: str, spec: EnvironmentSpec) -> Iterator[LoggedEpisode]:
    with _opened(entry) as dataset:
        specs, places = [own for own, _ in agents_of(spec)], places_of_agents(spec)
        for place, own in dict(zip(places, specs, strict=True)).items():
            _check_spaces(entry, dataset, place, own)
        for episode in dataset.iterate_episodes():
            if len(episode.rewards):
                name = f"{entry}, episode {episode.id}"
                agent = _agent_of(name, episode, spec.lineup.agents)
                seen, done = (
                    pick(x, places[agent]) for x in (episode.observations, episode.actions)
                )
                part = dataclasses.replace(episode, observations=seen, actions=done)
                yield _logged(name, part, specs[agent])._replace(agent=agent)


def places_of_agents(spec: EnvironmentSpec) -> list[LeafPath]:
    """Where each agent's values lie in a dataset, which has one pair of spaces for all.

    If the agents' spaces differ, each kind is in a Dict, under the first agent that has it.
    """
    spaces = [(own.observations.space, own.actions.space) for own, _ in agents_of(spec)]
    firsts = [spec.lineup.agents[spaces.index(each)] for each in spaces]
    return [(name,) if len(set(firsts)) > 1 else () for name in firsts]


def _agent_of(place: str, episode: Any, names: tuple[str, ...]) -> int:
    if len(names) == 1:
        return 0
    found = set(np.ravel((episode.infos or {}).get(AGENT_KEY, ())).tolist())
    for index, name in enumerate(names):
        if found in ({index}, {name}, {name.encode()}):
            return index
    raise UserError(
        f"{place} must be one agent's own trajectory, with infos['{AGENT_KEY}'] as its name or its "
        "index in possible_agents. tfrl record writes it so."
    )


def _check_spaces(entry: str, dataset: Any, place: LeafPath, spec: EnvironmentSpec) -> None:
    """Values that fit the environment's space may still have been recorded on another scale."""
    is_image = import_minari().dataset.minari_storage.is_image_space
    sides: dict[str, tuple[gym.Space, Any]] = {
        "observation": (dataset.observation_space, spec.observations),
        "action": (dataset.action_space, spec.actions),
    }
    for side, (declared, own) in sides.items():
        inside = (each for each in leaves(declared) if each[0][: len(place)] == place)
        theirs = {_as_text(path[len(place) :]): leaf for path, leaf in inside}
        ours = dict(leaves(own.space))
        if side == "action" and len(theirs) != len(ours):
            raise UserError(_other_space(entry, side, declared, own.space))
        for path in (head.path for head in own.heads):
            there, here = theirs.get(_as_text(path)), ours[path]
            if there is None:
                raise UserError(_other_space(entry, side, declared, own.space))
            name = f"{side} '{path_name(path, side)}'" if path else side
            if there.shape is None or _long_axes(there.shape) != _long_axes(here.shape or ()):
                raise UserError(_other_space(entry, name, there, here))
            if not np.allclose(_bounds(there), _bounds(here)):
                spec.config.refuse(_other_space(entry, name, there, here))
            if dataset.storage.jpeg_encoding and is_image(there):
                spec.config.refuse(
                    f"The Minari dataset {entry} holds its {name} as JPEG images, which are lossy: "
                    "the agent would learn from other pixels than the environment shows. Record it "
                    "with jpeg_encoding=False, or with tfrl record."
                )


def _other_space(entry: str, name: str, there: gym.Space, here: gym.Space) -> str:
    first, second = (" ".join(str(each).split())[:200] for each in (there, here))
    return (
        f"The Minari dataset {entry} declares its {name} as {first}, and the environment as "
        f"{second}. Train on the environment that was recorded, with its --env_kwargs and "
        "--env_wrappers, or record this one."
    )


def _as_text(path: LeafPath) -> tuple[str, ...]:
    """Minari stores a Dict's keys as text."""
    return tuple(map(str, path))


def _long_axes(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]


def _bounds(space: Any) -> np.ndarray:
    """[2, entries]: the least and the greatest value of each."""
    return np.clip(np.array(bounds(space), np.float64).reshape(2, -1), -_UNBOUNDED, _UNBOUNDED)


def _logged(place: str, episode: Any, spec: EnvironmentSpec) -> LoggedEpisode:
    length = len(episode.rewards)

    def table(nested: Any, path: LeafPath, name: str, shape: tuple[int, ...], rows: int) -> Any:
        for key in path:
            nested = nested[str(key) if isinstance(nested, dict) else key]
        values = np.asarray(nested)
        fits = values.dtype.kind in "biuf" and len(values) == rows
        if not fits or _long_axes(values.shape[1:]) != _long_axes(shape):
            raise UserError(
                f"{place}: column '{name}' has {values.shape} of {values.dtype}, and needs {rows} "
                f"rows of numbers of the shape {shape}."
            )
        return values.reshape(rows, -1)

    return LoggedEpisode(
        lambda step, column: f"{place}, step {step}: column '{column}'",
        {
            head.name: table(
                episode.observations, head.path, head.name, head.frame_shape, length + 1
            )
            for head in spec.observations.heads
        },
        [table(episode.actions, h.path, h.name, h.space.shape, length) for h in spec.actions.heads],
        _masks(place, episode, spec) if spec.mask_size else None,
        np.asarray(episode.rewards, np.float64),
        bool(episode.terminations[-1]),
    )


def _masks(place: str, episode: Any, spec: EnvironmentSpec) -> np.ndarray | None:
    """Bool [decisions + 1, logits], if the dataset holds masks."""
    holders = [episode.infos, episode.observations]
    for holder in holders[::-1] if spec.mask_source == OBSERVATION else holders:
        if isinstance(holder, dict) and MASK_KEY in holder:
            try:
                masks = _rows(holder[MASK_KEY])
                if len(masks) != (count := len(episode.rewards) + 1):
                    raise UserError(f"It has {len(masks)} masks for {count} observations.")
                return np.array([read_mask(spec.actions, each) for each in masks])
            except UserError as error:
                raise UserError(f"{place}, column '{MASK_KEY}': {error}") from None
    return None


def _rows(columns: Any) -> list[Any]:
    """A nest of columns as a list of nested values."""
    if isinstance(columns, dict):
        # A tuple among the infos comes back as a dict, whose keys depend on the storage format.
        for prefix in ("_index_", ""):
            keys = [f"{prefix}{index}" for index in range(len(columns))]
            if set(keys) == columns.keys():
                return _rows(tuple(columns[key] for key in keys))
        return [dict(zip(columns, row, strict=True)) for row in _rows(tuple(columns.values()))]
    if isinstance(columns, tuple):
        return list(zip(*map(_rows, columns), strict=True))
    return list(columns)
