"""Pointers: Discrete actions whose options are the entities of a set, by --action_entities."""

import copy
from collections.abc import Sequence

from gymnasium import spaces

from tfrl.spaces.actions import ActionSpec, CategoricalHead, Pointer
from tfrl.spaces.entities import MAX_ENTITIES
from tfrl.spaces.nesting import assemble, leaves, path_name
from tfrl.spaces.observations import ObservationSpec
from tfrl.system.errors import UserError, suggestion

_FLAG = "--action_entities"


def named_sets(entries: Sequence[str]) -> list[str]:
    return [_pair(each)[1] for each in entries]


def with_pointers(
    actions: ActionSpec, observations: ObservationSpec, entries: Sequence[str]
) -> ActionSpec:
    """Entries for sets that these observations lack are left out: another policy may have them.

    The only Discrete beside the only set may be an index too, so it gets a pointer unasked.
    """
    sets, choices = {head.name: head for head in observations.sets}, _discrete_heads(actions)
    pointers: dict[str, Pointer] = {}
    for action, key in (pair for pair in map(_pair, entries) if pair[1] in sets):
        head = _chosen(choices, action, key)
        if head.name in pointers:
            raise UserError(f"{_FLAG} names the action '{head.name}' twice. Give it one set.")
        pointers[head.name] = Pointer(head, sets[key], is_named=True)
    if not pointers and len(sets) == len(choices) == 1:
        pointers = {k: Pointer(head, observations.sets[0], False) for k, head in choices.items()}
    changed = copy.copy(actions)
    changed.pointers = tuple(pointers[name] for name in choices if name in pointers)
    changed.named_pointers = tuple(each for each in changed.pointers if each.is_named)
    if sets and choices and not changed.named_pointers:
        changed.naming_hint = _naming_hint(list(choices), list(sets))
    return changed


def check_sets_exist(entries: Sequence[str], policies: Sequence[ObservationSpec]) -> None:
    heads = [head for each in policies for head in each.heads]
    for key in named_sets(entries):
        if key not in (names := list(dict.fromkeys(head.name for head in heads))):
            listed = f"{', '.join(names)}.{suggestion(key, names)}"
            raise UserError(f"{_FLAG}: there is no '{key}' among {listed}")
        if not any(head.entities for head in heads if head.name == key):
            raise UserError(
                f"{_FLAG}: '{key}' is no set. Name a Sequence, a Graph, or a Box of the shape "
                "(entities, features)."
            )


def open_ended(actions: ActionSpec) -> ActionSpec:
    """With an option for as many entities as a set may hold. No weight depends on their number."""
    if not (paths := [each.action.path for each in actions.named_pointers]):
        return actions
    parts = (
        spaces.Discrete(MAX_ENTITIES, start=leaf.start) if path in paths else leaf  # type: ignore[attr-defined]
        for path, leaf in leaves(actions.space)
    )
    opened = ActionSpec(_as_space(assemble(actions.space, parts)), actions.masks_force_bits)
    heads = _discrete_heads(opened)
    opened.form, opened.declared_space = actions.form, actions.declared_space
    opened.pointers = opened.named_pointers = tuple(
        each._replace(action=heads[each.action.name]) for each in actions.pointers
    )
    return opened


def _naming_hint(choices: list[str], sets: list[str]) -> str:
    if len(choices) == len(sets) == 1:
        return f"If '{choices[0]}' is an index into '{sets[0]}', give {_FLAG}={sets[0]}."
    entry = sets[0] if len(choices) == 1 else f"{choices[0]}:{sets[0]}"
    return f"If an action is an index into {' or '.join(sets)}, name them, as in {_FLAG}={entry}."


def _pair(entry: str) -> tuple[str, str]:
    action, _, key = entry.rpartition(":")
    return action.strip(), key.strip()


def _discrete_heads(actions: ActionSpec) -> dict[str, CategoricalHead]:
    heads = (head for head in actions.heads if isinstance(head, CategoricalHead))
    return {path_name(h.path, "action"): h for h in heads if isinstance(h.space, spaces.Discrete)}


def _chosen(choices: dict[str, CategoricalHead], action: str, key: str) -> CategoricalHead:
    if action in choices or (not action and len(choices) == 1):
        return choices[action or next(iter(choices))]
    if not choices:
        raise UserError(f"{_FLAG} needs a Discrete action, which is an index into '{key}'.")
    problem = (
        f"there is no Discrete action '{action}'" if action else "several actions are Discrete"
    )
    raise UserError(f"{_FLAG}: {problem}. Give {' or '.join(f'{k}:{key}' for k in choices)}.")


def _as_space(nested: object) -> spaces.Space:
    if isinstance(nested, dict):
        return spaces.Dict([(key, _as_space(each)) for key, each in nested.items()])
    return nested if isinstance(nested, spaces.Space) else spaces.Tuple(map(_as_space, nested))  # type: ignore[call-overload]
