"""The foraging field and its rules, for NumPy and `keras.ops` alike.

A state is int32 [B, 4 + MEMORY]: the cell, the heading, the tool, the moved bit, and the cells that
were emptied last. So a thing grows back once MEMORY others have been taken.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

SIDE, SIGHT = 96, 5
MEMORY = 64
"""More than a cluster holds, so that staying in one cluster never pays."""
SAND, ROCK, FOOD, TOOL, PRIZE = range(5)
FORWARD, LEFT, RIGHT = range(3)
REWARDS = np.array([0, 0, 1, 0, 10], np.float32)
COLOURS = np.array(
    [(236, 228, 208), (70, 76, 92), (47, 168, 102), (235, 150, 30), (190, 50, 170)], np.uint8
)
AGENT_COLOURS = np.array([(47, 125, 225), (20, 40, 120)], np.uint8)
"""The agent's colour without the tool, and with it."""
HEADINGS = ((-1, 0), (0, 1), (1, 0), (0, -1))

_CLUSTERS_ACROSS, _CLUSTER_RADIUS = 3, 4.5
_CLUSTER = (FOOD,) * 30 + (TOOL,) * 3 + (PRIZE,) * 3
_ROCK_SHARE, _SCENT_RANGE = 0.02, 4.0


class Field(NamedTuple):
    """The fixed map, with lookup tables for sight and scent. Cells are numbered row by row."""

    things: np.ndarray
    """[cells]"""
    view_offsets: np.ndarray
    """[headings, 11 * 11, 2]: the rows and columns from the agent to what it sees, ahead first."""
    scent_kernel: np.ndarray
    """[cells]: how strongly a thing in cell 0 smells there."""
    scent: np.ndarray
    """[cells, 3]: the total scent of all food, tools and prizes."""


@functools.cache
def field() -> Field:
    generator = np.random.RandomState(0)  # NumPy never changes this generator's numbers.
    things = np.where(generator.random_sample((SIDE, SIDE)) < _ROCK_SHARE, ROCK, SAND)
    offsets = np.indices((2 * SIGHT + 1,) * 2).reshape(2, -1).T - SIGHT
    near = offsets[np.hypot(*offsets.T) <= _CLUSTER_RADIUS]
    spacing = SIDE // _CLUSTERS_ACROSS
    for corner in np.ndindex(_CLUSTERS_ACROSS, _CLUSTERS_ACROSS):
        centre = np.multiply(corner, spacing) + generator.randint(8, spacing - 8, 2)
        things[tuple((centre + generator.permutation(near)[: len(_CLUSTER)]).T)] = _CLUSTER
    apart = np.minimum(np.arange(SIDE), SIDE - np.arange(SIDE))
    scent_kernel = np.exp(-np.hypot(apart[:, None], apart) / _SCENT_RANGE)
    scents = [
        np.fft.ifft2(np.fft.fft2(things == kind) * np.fft.fft2(scent_kernel)).real.ravel()
        for kind in (FOOD, TOOL, PRIZE)
    ]
    view_offsets = [offsets @ [[-row, -column], [column, -row]] for row, column in HEADINGS]
    return Field(
        things.ravel().astype(np.int32),
        np.array(view_offsets, np.int32),
        scent_kernel.ravel().astype(np.float32),
        np.stack(scents, -1).astype(np.float32),
    )


@functools.cache
def starts() -> np.ndarray:
    return np.flatnonzero(field().things == SAND).astype(np.int32)


def first_state(start: Any, heading: Any, ops: Any) -> Any:
    """A first state, from start [B, 1], an index into `starts()`, and heading [B, 1]."""
    nothing = ops.zeros_like(heading)
    taken = nothing + np.full(MEMORY, -1, np.int32)
    return ops.concatenate([ops.take(starts(), start), heading, nothing, nothing, taken], axis=1)


def step(state: Any, action: Any, ops: Any) -> tuple[Any, Any]:
    """The next state and the reward [B], for action [B, 1]."""
    cell, heading, has_tool, taken = state[:, :1], state[:, 1:2], state[:, 2:3], state[:, 4:]
    ahead = _shifted(cell, ops.take(np.array(HEADINGS, np.int32), heading, axis=0))
    thing = things_at(ahead, taken, ops)
    moves = (action == FORWARD) & (thing != ROCK)
    is_wanted = (thing == FOOD) | (thing == TOOL + has_tool)  # With a tool, prizes; else tools.
    takes, zero = moves & is_wanted, ops.zeros_like(cell)
    parts = [
        ops.where(moves, ahead, cell),
        (heading + ops.take(np.array([0, 3, 1], np.int32), action)) % 4,
        ops.where(takes & (thing != FOOD), 1 - has_tool, has_tool),
        ops.where(moves, zero + 1, zero),
        ops.where(takes, ops.concatenate([ahead, taken[:, :-1]], axis=1), taken),
    ]
    return ops.concatenate(parts, axis=1), ops.take(REWARDS, ops.where(takes, thing, zero)[:, 0])


def observe(state: Any, ops: Any) -> dict[str, Any]:
    cell, heading, has_tool, taken = state[:, :1], state[:, 1], state[:, 2:3], state[:, 4:]
    seen = things_at(_shifted(cell, ops.take(field().view_offsets, heading, axis=0)), taken, ops)
    is_agent = ~field().view_offsets[0].any(1)
    palette = np.concatenate([COLOURS, AGENT_COLOURS])
    view = ops.take(palette, ops.where(is_agent, len(COLOURS) + has_tool, seen), axis=0)

    gone = ops.where(taken < 0, starts()[0], taken)  # Sand has no smell.
    apart = (gone // SIDE - cell // SIDE) % SIDE * SIDE + (gone - cell) % SIDE
    smells = ops.take(np.eye(5, 3, -FOOD, np.float32), ops.take(field().things, gone), axis=0)
    missing = ops.sum(smells * ops.take(field().scent_kernel, apart)[..., None], axis=1)
    scent = ops.maximum(ops.take(field().scent, cell[:, 0], axis=0) - missing, 0)
    return {
        "moved": state[:, 3:4],
        "scent": scent,
        "view": ops.reshape(view, (-1, 2 * SIGHT + 1, 2 * SIGHT + 1, 3)),
    }


def things_at(cells: Any, taken: Any, ops: Any) -> Any:
    """What lies in cells [B, N], with the taken cells [B, MEMORY] counted as empty."""
    is_taken = ops.any(cells[:, :, None] == taken[:, None, :], axis=2)
    return ops.where(is_taken, ops.zeros_like(cells), ops.take(field().things, cells))


def _shifted(cell: Any, offsets: Any) -> Any:
    """The cells [B, N] at offsets [B, N, 2] from cell [B, 1]. The field wraps around."""
    return (cell // SIDE + offsets[..., 0]) % SIDE * SIDE + (cell + offsets[..., 1]) % SIDE
