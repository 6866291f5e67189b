"""Reads legal-action masks and active-action flags, in the forms that environments give them."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from tfrl.spaces.actions import ActionSpec, CategoricalHead, Pointer
from tfrl.spaces.nesting import option_counts, pick
from tfrl.spaces.observations import MASK_KEY
from tfrl.system.errors import UserError

METHOD = "action_masks()"
INFO = f'info["{MASK_KEY}"]'
OBSERVATION = f'observation["{MASK_KEY}"]'


class ForcedBits(UserError):
    """A MultiBinary mask is in Gymnasium's form, and was not expected to be."""


def find_hook(env: gym.Env, name: str) -> Callable[..., Any] | None:
    """The environment's optional method of this name, through any wrappers, or None."""
    return env.get_wrapper_attr(name) if env.has_wrapper_attr(name) else None


def find_mask_source(env: gym.Env, observation: Any, info: dict[str, Any]) -> str | None:
    """Where the environment gives its action mask: METHOD, INFO, OBSERVATION or None."""
    if find_hook(env, "action_masks"):
        return METHOD
    if MASK_KEY in info:
        return INFO
    return OBSERVATION if isinstance(observation, Mapping) and MASK_KEY in observation else None


def current_mask(
    actions: ActionSpec, hook: Callable[[], Any] | None, observation: Any, info: dict[str, Any]
) -> np.ndarray:
    return legal_options(actions, given_mask(hook, observation, info), observation)


def legal_options(actions: ActionSpec, given: Any, observation: Any) -> np.ndarray:
    """Bool [logit_count]: what the given mask allows, of the options whose entities are present.

    An empty set leaves its first option, since the environment must be given some action.
    """
    if not actions.named_pointers:
        return read_mask(actions, given)
    counts = {each.action: _entity_count(each, observation) for each in actions.named_pointers}
    mask = read_mask(actions, given, counts)
    for head, count in counts.items():
        own = mask[head.logits]
        own[count:] = False
        own[0] |= not count
    return mask


def given_mask(hook: Callable[[], Any] | None, observation: Any, info: dict[str, Any]) -> Any:
    """The mask of the first source that has one, in the order of `find_mask_source`."""
    if hook:
        return hook()
    holder = info if MASK_KEY in info or not isinstance(observation, Mapping) else observation
    return holder.get(MASK_KEY)


def read_mask(
    actions: ActionSpec, given: Any, counts: Mapping[CategoricalHead, int] | None = None
) -> np.ndarray:
    """Converts a mask, flat or nested like the action space, to bool [logit_count].

    counts: the entities that each pointer has. Its mask need cover only those.
    """
    if given is None:
        return np.ones(actions.logit_count, bool)
    heads = [head for head in actions.heads if isinstance(head, CategoricalHead)]
    try:
        if actions.heads[0].path and not is_flat(given):
            parts = [_head_mask(actions, h, pick(given, h.path)) for h in heads]
        elif len(heads) == 1:
            parts = [_head_mask(actions, heads[0], given)]
        else:
            parts = [_is_allowed(_flatten(given))]
            parts = _by_head(actions, heads, parts[0]) if counts else parts
        if counts:
            parts = [_widened(h, x, counts.get(h)) for h, x in zip(heads, parts, strict=True)]
        mask = parts[0] if len(parts) == 1 else np.concatenate(parts)
        if mask.size != actions.logit_count:
            raise ValueError(f"it has {mask.size}")
    except (LookupError, TypeError, ValueError) as error:
        options = "option and entity" if counts else f"of the {actions.logit_count} options"
        raise UserError(
            f"The action mask needs one entry for each {options}, flat or nested like the action "
            f"space: {error}. {actions.naming_hint}".strip()
        ) from None
    return mask


def check_some_action_is_legal(actions: ActionSpec, mask: np.ndarray) -> None:
    """Refuses a mask, bool [..., logit_count], that leaves some choice no legal option."""
    if actions.choice_count == 1 == mask.ndim and mask[mask.argmax()]:  # The usual step, quickly.
        return
    allowed = np.logical_or.reduceat(mask, actions.choice_offsets, axis=-1)
    if allowed.all():
        return
    choice = np.argwhere(~allowed)[0][-1]
    name = next(
        head.name
        for head in actions.heads
        if isinstance(head, CategoricalHead) and choice < head.columns.stop
    )
    raise UserError(
        f"The action mask forbids every option of '{name}' while the episode goes on. "
        "End the episode there, or allow a pass."
    )


def usable_after(actions: ActionSpec, following: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """The masks after decisions, for a bootstrap. One that leaves some choice no option yields to
    the decision's own. All are bool [..., logit_count].
    """
    has_option = np.logical_or.reduceat(following, actions.choice_offsets, axis=-1)
    return np.where(has_option.all(-1, keepdims=True), following, mask)


def read_active(actions: ActionSpec, given: Any) -> np.ndarray:
    """Converts `info["active_actions"]` to bool [component_count]: choices first, then numbers.

    `given` is nested like the action space, with a flag for a whole head or one for each of its
    entries, or flat with a flag for each head or for each entry.
    """
    sizes = [math.prod(head.space.shape) for head in actions.heads]
    active = np.empty(actions.component_count, bool)
    try:
        if actions.heads[0].path and not is_flat(given):
            flags = [np.ravel(pick(given, head.path)) for head in actions.heads]
        else:
            flat = _flatten(given)
            flags = list(flat) if len(flat) == len(sizes) else np.split(flat, np.cumsum(sizes)[:-1])
        for head, flag in zip(actions.heads, flags, strict=True):
            offset = 0 if isinstance(head, CategoricalHead) else actions.choice_count
            active[offset:][head.columns] = flag
    except (LookupError, TypeError, ValueError) as error:
        raise UserError(
            f'info["active_actions"] needs a flag for each of the {len(sizes)} action heads or '
            f"their {sum(sizes)} entries, flat or nested like the action space: {error}."
        ) from None
    return active


def is_flat(given: Any) -> bool:
    if isinstance(given, list | tuple):
        return all(np.isscalar(item) for item in given)
    return isinstance(given, np.ndarray)


def _entity_count(pointer: Pointer, observation: Any) -> int:
    action, head, _ = pointer
    assert head.entities is not None
    if (count := head.entities.count(pick(observation, head.path))) > action.sizes[0]:
        raise UserError(
            f"'{head.name}' has {count} entities, and '{action.name}' only {action.sizes[0]} "
            "options. Make the Discrete as large as the set can get."
        )
    return count


def _by_head(actions: ActionSpec, heads: list[CategoricalHead], flat: np.ndarray) -> list[Any]:
    """Splits a flat mask by the declared sizes. A lone pointer takes whatever the others leave."""
    sizes = [sum(option_counts(pick(actions.declared_space, head.path))) for head in heads]
    pointer, *others = actions.named_pointers
    if not others:
        sizes[heads.index(pointer.action)] += len(flat) - sum(sizes)
    if sum(sizes) != len(flat) or min(sizes) < 0:
        raise ValueError(f"it is flat and has {len(flat)}")
    return np.split(flat, np.cumsum(sizes)[:-1])


def _widened(head: CategoricalHead, mask: np.ndarray, count: int | None) -> np.ndarray:
    if count is None:
        return mask
    if len(mask) < count:
        raise ValueError(f"it has {len(mask)} for {count} entities")
    return np.concatenate([mask[:count], np.zeros(head.sizes[0] - count, bool)])


def _flatten(given: Any) -> np.ndarray:
    if isinstance(given, list | tuple) and not is_flat(given):
        return np.concatenate([_flatten(item) for item in given])
    return np.asarray(given, np.float64).ravel()


def _head_mask(actions: ActionSpec, head: CategoricalHead, given: Any) -> np.ndarray:
    if given is None:
        return np.ones(sum(head.sizes), bool)
    flat = _flatten(given)
    if not isinstance(head.space, gym.spaces.MultiBinary) or len(flat) != len(head.sizes):
        return _is_allowed(flat)
    if actions.masks_force_bits and np.asarray(given).dtype != bool:
        return np.stack([flat != 1, flat != 0], axis=-1).ravel()
    if (flat == 2).any():
        raise ForcedBits(
            f"The mask of '{head.name}' has a 2, as in Gymnasium's form, where 1 forces a bit on. "
            "Earlier masks had none, so 1 was read as 'may be set'. Give two entries for each "
            "bit: whether it may be 0, and whether it may be 1. Or give --nostrict_contract, which "
            "reads all whole numbers in Gymnasium's form."
        )
    return np.stack([np.ones(len(flat), bool), _is_allowed(flat)], axis=-1).ravel()


def _is_allowed(flat: np.ndarray) -> np.ndarray:
    if not flat.min(initial=0) >= 0:
        raise UserError(
            f"The action mask has the entry {flat[~(flat >= 0)][0]:g}, as one that is added to "
            "logits has. Give true or 1 for a legal option, and false or 0 for the others."
        )
    return flat != 0
