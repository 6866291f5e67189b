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
from gymnasium.vector.utils import create_empty_array

from tfrl.environment.backends.base import step_components
from tfrl.environment.multi_agent.adapters import TurnTaking
from tfrl.environment.opening.extras import require_extra
from tfrl.evaluation.rules.playing import Played, RulePlayer
from tfrl.evaluation.rules.rule import agents_of
from tfrl.spaces.nesting import CHOICES, assemble, is_text, leaves, pick
from tfrl.spaces.observations import MASK_KEY
from tfrl.system.errors import UserError
from tfrl.system.masking import masked, secrets_in
from tfrl.training.demonstrations.minari_dataset import AGENT_KEY, import_minari, places_of_agents

_LONGEST_TEXT = 4096


class DatasetWriter(contextlib.AbstractContextManager["DatasetWriter"]):
    """Writes episodes into a scratch folder. It becomes the dataset on exit, if it has any."""

    def __init__(
        self, folder: Path, dataset_id: str, player: RulePlayer, about: dict[str, str]
    ) -> None:
        minari, env, self._runner = import_minari(), player.runner.env, player.runner
        self.folder, self.episode_count = folder, 0
        self._places = places_of_agents(player.spec)
        self._spaces = [(x.observations.space, x.actions.space) for x, _ in agents_of(player.spec)]
        self._stored = [_storable(self._joint(side)) for side in (0, 1)]
        self._format = _format_for(stored := self._stored)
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

    def add(self, played: Played) -> None:
        """Writes a trajectory of the latest episode, with the outermost wrapper's rewards."""
        agent, _, sights, results = played
        start, lineup = self._runner.start, self._runner.spec.lineup
        parts, is_terminated = step_components(results)[:, 0], results["terminated"][-1]
        rewards = parts if parts.size else results["step_rewards"][:, 0]
        if self._format == "arrow" and np.ndim(rewards) > 1:
            raise UserError(
                "Minari cannot store a vector of rewards together with keys that hold a '/'. "
                "Rename the keys in the environment."
            )
        is_last = np.arange(len(rewards)) == len(rewards) - 1
        infos = {AGENT_KEY: np.full(len(sights), agent)} if len(lineup.agents) > 1 else {}
        if played.steps[0].turn.mask.size:
            own = lineup.columns[lineup.policy_of[agent]].logits
            infos[MASK_KEY] = np.array([each.mask[own] for each in sights])
        episode = import_minari().data_collector.EpisodeBuffer(
            seed=start.seed,
            options=None if start.data_id is None else {"data_id": start.data_id},
            observations=self._columns(agent, 0, [each.raw for each in sights]),
            actions=self._columns(agent, 1, [each.given for each in played.steps]),
            rewards=np.array(rewards, np.float64),
            terminations=is_last & is_terminated,
            truncations=is_last & (not is_terminated),
            infos=infos,
        )
        self._storage.update_episodes([episode])
        self.episode_count += 1

    def _joint(self, side: int) -> gym.Space:
        """The dataset's space. side: 0 for observations, 1 for actions."""
        pairs = zip(self._places, self._spaces, strict=True)
        named = {str(place[0]): spaces[side] for place, spaces in pairs if place}
        return gym.spaces.Dict([*named.items()]) if named else self._spaces[0][side]

    def _columns(self, agent: int, side: int, values: list[Any]) -> Any:
        """The agent's values in the dataset's space, where those of other kinds stay blank."""
        own, place = _by_leaf(self._spaces[agent][side], values), self._places[agent]
        blank: Any = create_empty_array(self._stored[side], len(values)) if place else None
        return blank | {place[0]: own} if place else own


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


def check_is_storable(env: gym.Env) -> None:
    """Refuses observations that Minari has no place for."""
    if isinstance(env, TurnTaking):
        for agent in env.game.possible_agents:
            _storable(env.game.observation_space(agent))
    else:
        _storable(env.observation_space)


def _storable(space: gym.Space) -> gym.Space:
    """Minari knows only some of Gymnasium's spaces, so keys and MiniGrid's missions become text."""
    if isinstance(space, gym.spaces.Dict):
        return gym.spaces.Dict([(str(key), _storable(each)) for key, each in space.items()])
    if isinstance(space, gym.spaces.Tuple):
        return gym.spaces.Tuple(map(_storable, space))
    if is_text(space) and not isinstance(space, gym.spaces.Text | gym.spaces.Sequence):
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
