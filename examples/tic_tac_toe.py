"""A masked board game against a random, a scripted or a frozen opponent.

tfrl train --env_type=examples/tic_tac_toe.py:make --max_timestep=200000 --log_dir=logs/first
tfrl test --log_dir=logs/first --env_kwargs='{"opponent": "scripted"}'
tfrl train --env_type=examples/tic_tac_toe.py:make --env_kwargs='{"opponent": "logs/first"}'
"""

import gymnasium as gym
import numpy as np

import tfrl

CELLS = np.arange(9).reshape(3, 3)
LINES = np.array([*CELLS, *CELLS.T, CELLS.diagonal(), np.fliplr(CELLS).diagonal()])


class TicTacToe(gym.Env):
    """Each step is one move. The board shows the side to move as 1, and the other as -1."""

    def __init__(self):
        self.observation_space = gym.spaces.MultiDiscrete([3] * 9, start=[-1] * 9)
        self.action_space = gym.spaces.Discrete(9)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.board = np.zeros(9, np.int64)
        return self.board.copy(), {}

    def step(self, action):
        if self.board[action]:
            raise ValueError(f"Cell {action} is taken.")
        self.board[action] = 1
        has_won = bool((self.board[LINES].sum(axis=1) == 3).any())
        self.board = -self.board
        return self.board.copy(), float(has_won), has_won or bool(self.board.all()), False, {}

    def action_masks(self):
        return self.board == 0

    def get_screen(self):
        crosses_next = np.count_nonzero(self.board) % 2 == 0
        marks = np.array([".", "X", "O"])[self.board if crosses_next else -self.board]
        return {"ASCII": "\n".join(" ".join(row) for row in marks.reshape(3, 3))}


def scripted(board, mask, generator):
    """Wins if it can, blocks if it must, and otherwise plays at random."""
    for two_in_a_line in (2, -2):
        for line in LINES[board[LINES].sum(axis=1) == two_in_a_line]:
            return line[mask[line]][0]
    return generator.choice(np.flatnonzero(mask))


def make(opponent="random"):
    """opponent: "random", "scripted" or a run's folder."""
    return tfrl.AgainstOpponent(TicTacToe(), scripted if opponent == "scripted" else opponent)
