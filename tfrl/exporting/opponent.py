"""A stored policy as another's opponent or baseline: loading it once, and whether it fits."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from tfrl.exporting.policy import LoadedAgent, Policy, load_agent
from tfrl.runs.checkpoints import Checkpoints, weights_digest
from tfrl.runs.folder import RunFolder
from tfrl.runs.spaces_file import describe_space
from tfrl.spaces.actions import Pointer
from tfrl.spaces.nesting import LeafPath, leaves
from tfrl.system.errors import UserError
from tfrl.system.files import user_path
from tfrl.system.processes.child import is_child
from tfrl.system.tensorflow_setup import import_tensorflow, is_device_claimed

_pinned: list[dict[tuple[RunFolder, str, str | None], LoadedAgent]] = []
"""For each running command, the opponents that it has met."""
_loading = threading.RLock()


@contextlib.contextmanager
def pinned_opponents() -> Iterator[None]:
    """Within it, all environments face the same weights, even if the opponent's run trains on."""
    _pinned.append({})
    try:
        yield
    finally:
        _pinned.pop()


def load_opponent(
    folder: RunFolder, checkpoint: str, agent: str | None = None, trusted: tuple[str, ...] = ()
) -> LoadedAgent:
    """A run's policy, which all environments of a command share."""
    met, key = _pinned[-1] if _pinned else {}, (RunFolder(folder.path.resolve()), checkpoint, agent)
    with _loading:
        if key not in met:
            if is_child() and not is_device_claimed():
                import_tensorflow(device="cpu")  # A GPU is for the process that trains.
            weights = Checkpoints(folder).choose(checkpoint).weights
            met[key] = _load_once(*key, trusted, weights_digest(weights))
    return met[key]


@functools.lru_cache(maxsize=8)
def _load_once(
    folder: RunFolder, checkpoint: str, agent: str | None, trusted: tuple[str, ...], _digest: str
) -> LoadedAgent:
    return load_agent(folder, checkpoint, trusted, None, agent)


class StoredOpponent:
    """A run's policy as a game's opponent. It samples its actions, so that games differ."""

    def __init__(self, log_dir: str, checkpoint: str, game: gym.Env) -> None:
        folder = RunFolder(user_path(log_dir))
        if not folder.is_run():
            raise UserError(f"The opponent '{log_dir}' is neither 'random' nor a run's folder.")
        self._loaded = load_opponent(folder, checkpoint)
        spec = self._loaded.spec
        if spec.config.env_wrappers:
            raise UserError(
                f"The run in {folder} cannot be an opponent without its --env_wrappers."
            )
        if spec.context.size:
            raise UserError(f"The run in {folder} observes rewards, which opponents never get.")
        trained = spec.observations.space, spec.actions.declared_space
        here = game.observation_space, game.action_space
        if difference := space_difference(trained, here, spec.actions.named_pointers):
            raise UserError(f"The run in {folder} was trained on other spaces. It {difference}")

    def new_game(self) -> Callable[[Any, np.ndarray, np.random.Generator], Any]:
        policy = functools.cache(lambda generator: Policy(self._loaded, generator))
        return lambda seen, mask, generator: policy(generator).act(seen, mask, greedy=False)


def space_difference(
    trained: tuple[gym.Space, gym.Space],
    here: tuple[gym.Space, gym.Space],
    pointers: Sequence[Pointer],
) -> str:
    """Completes "The run ..." with the observation or action space that differs, if one does.

    pointers: the run's, whose sets and actions may have any number of entities.
    """
    paths = [each.entities.path for each in pointers], [each.action.path for each in pointers]
    for side, old, new, free in zip(("observation", "action"), trained, here, paths, strict=True):
        if _described(old, free) != _described(new, free):
            return f"has the {side} space {old!s:.120}, and this environment has {new!s:.120}."
    return ""


def _described(space: gym.Space, free: list[LeafPath]) -> list[Any]:
    """Each leaf with its path. free: those whose number of entities is left out."""
    found = []
    for path, leaf in leaves(space):
        own = describe_space(leaf)
        if path in free:
            own |= {"n": None, "low": None, "high": None, "shape": (leaf.shape or ())[1:]}
        found.append((path, own))
    return found
