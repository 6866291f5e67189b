"""Writes a Minari dataset that reads back as it was played."""

import contextlib
import json
import os
import shutil
import string
import warnings
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from tfrl.environment.episodes import EpisodeStart
from tfrl.environment.opening.extras import require_extra
from tfrl.spaces.nesting import CHOICES, assemble, leaves, pick
from tfrl.spaces.observations import MASK_KEY, is_text
from tfrl.system.errors import UserError
from tfrl.system.masking import masked, secrets_in
from tfrl.training.demonstrations.minari_dataset import import_minari

_LONGEST_TEXT = 4096


class DatasetWriter(contextlib.AbstractContextManager["DatasetWriter"]):
    """Writes episodes into a scratch folder. It becomes the dataset on exit, if it has any."""

    def __init__(self, folder: Path, dataset_id: str, env: gym.Env, about: dict[str, str]) -> None:
        minari = import_minari()
        self.folder, self.episode_count = folder, 0
        self._spaces = env.observation_space, env.action_space
        stored = [_storable(each) for each in self._spaces]
        self._format = _format_for(stored)
        self._scratch = folder.with_name(f".{folder.name}.{os.getpid()}.partial")
        self._scratch.mkdir(parents=True)
        # Lossless, since the usual JPEG would change what a policy sees.
        self._storage = minari.dataset.minari_storage.MinariStorage.new(
            self._scratch / "data", *stored, _recoverable(env), self._format, jpeg_encoding=False
        )
        identity = {"dataset_id": dataset_id, "minari_version": minari.__version__}
        self._storage.update_metadata(masked(about) | identity)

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
        if self._format == "arrow" and np.ndim(rewards) > 1:
            raise UserError(
                "Minari cannot store a vector of rewards together with keys that hold a '/'. "
                "Rename the keys in the environment."
            )
        is_last = np.arange(len(rewards)) == len(rewards) - 1
        episode = import_minari().data_collector.EpisodeBuffer(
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
    return assemble(_storable(space), columns)


def _format_for(spaces: list[gym.Space]) -> str:
    """HDF5 is Minari's usual format, but it reads a key such as walker/joints as a path."""
    keys = {str(key) for space in spaces for path, _ in leaves(space) for key in path}
    if not any("/" in key or key in ("", ".") for key in keys):
        return "hdf5"
    require_extra("pyarrow", "minari", "A dataset with these keys")
    return "arrow"


def _storable(space: gym.Space) -> gym.Space:
    """Minari knows only some of Gymnasium's spaces, so keys and MiniGrid's missions become text."""
    if isinstance(space, gym.spaces.Dict):
        return gym.spaces.Dict([(str(key), _storable(each)) for key, each in space.items()])
    if isinstance(space, gym.spaces.Tuple):
        return gym.spaces.Tuple(map(_storable, space))
    if is_text(space) and not isinstance(space, gym.spaces.Text):
        return gym.spaces.Text(_LONGEST_TEXT, min_length=0, charset=string.printable)
    if not isinstance(space, CHOICES | gym.spaces.Box | gym.spaces.Text):
        raise UserError(
            f"Minari cannot store a {type(space).__name__} space. "
            "Convert it to a Box, or leave it out, in the environment or in a wrapper."
        )
    return space


def _recoverable(env: gym.Env) -> Any:
    """The registry's entry, if Minari can make this environment again from it."""
    with contextlib.suppress(TypeError, ValueError), warnings.catch_warnings(action="ignore"):
        entry = env.spec
        wrappers = entry.additional_wrappers if entry else ()
        if entry and all(each.kwargs is not None for each in wrappers):
            # With a secret masked, it would make another environment.
            return None if secrets_in(json.loads(entry.to_json())) else entry
    return None
