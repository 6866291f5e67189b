"""A Gymnasium task as a user's own factory, which has no preset, vector form or compiled twin."""

import gymnasium as gym


def make(name: str, render_mode: str | None = None) -> gym.Env:
    return gym.make(name, render_mode=render_mode)
