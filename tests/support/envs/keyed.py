"""An environment that needs a key, and a logger that keeps all that it is given."""

import json

import gymnasium as gym

import tfrl
from tests.support.envs.basic import Corridor


class Keyed(Corridor):
    def __init__(self, api_key, feed=None, complaint="", render_mode=None):
        if complaint:
            raise TypeError(f"{complaint} {api_key}")
        if not api_key.startswith("planted"):
            raise PermissionError("The key is wrong.")
        super().__init__(render_mode)


class Keeper(tfrl.Logger):
    def start(self, config, folder):
        (folder / "kept.json").write_text(json.dumps(config))

    def log(self, global_step, metrics):
        pass


gym.register("Keyed-v0", "tests.support.envs.keyed:Keyed")
