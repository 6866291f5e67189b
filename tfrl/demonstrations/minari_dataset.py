"""Reads and writes Minari datasets."""

import contextlib
import math
import os
import re
import shutil
import string
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from tfrl.demonstrations.logged import LoggedEpisode
from tfrl.environment.episodes import EpisodeStart
from tfrl.environment.extras import import_extra
from tfrl.environment.spec import EnvironmentSpec
from tfrl.spaces.masks import read_mask
from tfrl.spaces.nesting import LeafPath, assemble, leaves, pick
from tfrl.spaces.observations import MASK_KEY, is_text
from tfrl.system.errors import UserError, one_line
from tfrl.system.files import user_path

_ID = re.compile(r"(\w[-\w]+/)*[-\w]+-v\d+")
_METADATA = "metadata.json"
_LONGEST_TEXT = 4096


def _minari() -> Any:
    return import_extra("minari", "minari", "A Minari dataset")


def names_a_dataset(entry: str) -> bool:
    return bool(_data_folder(user_path(entry)) or _ID.fullmatch(entry))


def folder_of_id(dataset_id: str) -> Path:
    """Where `minari.load_dataset` looks for it."""
    if not _ID.fullmatch(dataset_id):
        raise UserError(f"'{dataset_id}' is no Minari id. Write it as in shop/my-rule-v0.")
    return _minari().storage.datasets_root_dir.get_dataset_path(dataset_id)


def _data_folder(folder: Path) -> Path | None:
    return next((each for each in (folder / "data", folder) if (each / _METADATA).is_file()), None)


def read_dataset(entry: str, spec: EnvironmentSpec) -> Iterator[LoggedEpisode]:
    """entry: a dataset's folder, or the id of one on this machine. Nothing is downloaded."""
    storage = _minari().dataset.minari_storage.MinariStorage
    if not (folder := _data_folder(user_path(entry)) or _data_folder(folder_of_id(entry))):
        raise UserError(
            f"There is no Minari dataset {entry}, here or in {folder_of_id(entry)}. "
            f"If it is a public one, run: minari download {entry}"
        )
    try:
        # Without these, Minari would import and run whichever environment the file names.
        if not storage.read_raw_metadata(folder).keys() >= {"observation_space", "action_space"}:
            raise UserError(f"The Minari dataset {entry} does not state its spaces.")
        for episode in _minari().MinariDataset(folder).iterate_episodes():
            if len(episode.rewards):
                yield _logged(f"{entry}, episode {episode.id}", episode, spec)
    except (UserError, MemoryError):
        raise
    except Exception as error:
        raise UserError(f"Minari cannot read {entry}. {one_line(error)}") from None


def _logged(place: str, episode: Any, spec: EnvironmentSpec) -> LoggedEpisode:
    length = len(episode.rewards)

    def table(nested: Any, path: LeafPath, name: str, shape: tuple[int, ...], rows: int) -> Any:
        try:
            values = np.asarray(pick(nested, path))
            found = f"{values.shape[1:]} of {values.dtype}"
            fits = values.dtype.kind in "biuf" and len(values) == rows
            fits &= [n for n in values.shape[1:] if n != 1] == [n for n in shape if n != 1]
        except (LookupError, TypeError, ValueError):
            found, fits = "nothing of that name", False
        if not fits:
            raise UserError(
                f"{place}, step 0: column '{name}' has {found}, and the environment's space needs "
                f"numbers of the shape {shape}."
            )
        return values.reshape(rows, math.prod(shape))

    return LoggedEpisode(
        lambda step, column: f"{place}, step {step}: column '{column}'",
        {
            head.name: table(
                episode.observations, head.path, head.name, head.frame_shape, length + 1
            )
            for head in spec.observations.heads
        },
        [table(episode.actions, h.path, h.name, h.space.shape, length) for h in spec.actions.heads],
        _masks(place, episode, spec),
        np.asarray(episode.rewards, np.float64),
        bool(episode.terminations[-1]),
    )


def _masks(place: str, episode: Any, spec: EnvironmentSpec) -> np.ndarray | None:
    for holder in (episode.infos, episode.observations) if spec.mask_size else ():
        given = holder.get(MASK_KEY) if isinstance(holder, dict) else None
        if isinstance(given, np.ndarray) and len(given) == len(episode.rewards) + 1:
            try:
                return np.array([read_mask(spec.actions, each) for each in given])
            except UserError as error:
                raise UserError(f"{place}, column '{MASK_KEY}': {error}") from None
    return None


class DatasetWriter(contextlib.AbstractContextManager["DatasetWriter"]):
    """Writes episodes into a scratch folder. It becomes the dataset on exit, if it has any."""

    def __init__(self, folder: Path, dataset_id: str, env: gym.Env, about: dict[str, str]) -> None:
        minari = _minari()
        self.folder, self.episode_count = folder, 0
        self._spaces = _storable(env.observation_space), env.action_space
        self._scratch = folder.with_name(f".{folder.name}.{os.getpid()}.partial")
        self._scratch.mkdir(parents=True)
        # Lossless, since the usual JPEG would change what a policy sees.
        self._storage = minari.dataset.minari_storage.MinariStorage.new(
            self._scratch / "data", *self._spaces, _recoverable(env), jpeg_encoding=False
        )
        identity = {"dataset_id": dataset_id, "minari_version": minari.__version__}
        self._storage.update_metadata(about | identity)

    def __exit__(self, *_: object) -> None:
        if self.episode_count:
            self._scratch.rename(self.folder)
        shutil.rmtree(self._scratch, ignore_errors=True)

    def add(
        self,
        start: EpisodeStart,
        observations: list[Any],
        actions: list[Any],
        rewards: list[Any],
        is_terminated: bool,
        masks: list[np.ndarray],
    ) -> None:
        """Observations and masks have an entry more than the decisions. Masks may be empty."""
        is_last = np.arange(len(rewards)) == len(rewards) - 1
        episode = _minari().data_collector.EpisodeBuffer(
            seed=start.seed,
            options=None if start.data_id is None else {"data_id": start.data_id},
            observations=_by_leaf(self._spaces[0], observations),
            actions=_by_leaf(self._spaces[1], actions),
            rewards=np.array(rewards, np.float64),
            terminations=is_last & is_terminated,
            truncations=is_last & (not is_terminated),
            infos={MASK_KEY: np.array(masks)} if masks[0].size else {},
        )
        self._storage.update_episodes([episode])
        self.episode_count += 1


def _by_leaf(space: gym.Space, values: list[Any]) -> Any:
    """A list of nested values as a nest of columns."""
    columns = (
        [str(pick(each, path)) for each in values]
        if is_text(leaf)
        else np.array([pick(each, path) for each in values], leaf.dtype).reshape(
            -1, *leaf.shape or ()
        )
        for path, leaf in leaves(space)
    )
    return assemble(space, columns)


def _storable(space: gym.Space) -> gym.Space:
    """Minari knows only Gymnasium's own spaces, so MiniGrid's missions become plain text."""
    if isinstance(space, gym.spaces.Dict):
        return gym.spaces.Dict([(key, _storable(each)) for key, each in space.items()])
    if isinstance(space, gym.spaces.Tuple):
        return gym.spaces.Tuple(map(_storable, space))
    if is_text(space) and not isinstance(space, gym.spaces.Text):
        return gym.spaces.Text(_LONGEST_TEXT, min_length=0, charset=string.printable)
    return space


def _recoverable(env: gym.Env) -> Any:
    """The registry's entry, if Minari can make this environment again from it."""
    with contextlib.suppress(TypeError, ValueError), warnings.catch_warnings(action="ignore"):
        entry = env.spec
        wrappers = entry.additional_wrappers if entry else ()
        if entry and entry.to_json() and all(each.kwargs is not None for each in wrappers):
            return entry
    return None
