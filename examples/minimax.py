"""A perfect opponent for PettingZoo's tic-tac-toe.

tfrl train --env_type=pettingzoo.classic.tictactoe_v3:env --self_play
tfrl test --opponent=examples/minimax.py:perfect
"""

import functools

LINES = [
    frozenset(range(first, first + 3 * stride, stride))
    for first, stride in ((0, 1), (3, 1), (6, 1), (0, 3), (1, 3), (2, 3), (0, 4), (2, 2))
]


@functools.cache
def move_values(own, theirs):
    """For each free cell: 1 if taking it wins under best play, 0 if it draws, -1 if it loses."""
    return {
        cell: 1
        if any(line <= own | {cell} for line in LINES)
        else -max(move_values(theirs, own | {cell}).values(), default=0)
        for cell in sorted(set(range(9)) - own - theirs)
    }


def perfect(observation, mask, generator):
    """Draws one of the best moves, so that a test meets many lines of play."""
    planes = observation["observation"].reshape(9, 2).T
    values = move_values(*(frozenset(plane.nonzero()[0].tolist()) for plane in planes))
    return generator.choice([cell for cell in values if values[cell] == max(values.values())])
