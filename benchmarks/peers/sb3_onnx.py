"""Stable-Baselines3's side of `export.py`: its default PPO policy, exported to ONNX.

Arguments: the environment, and the file to write. Like SB3's documented export, it is the policy's
own deterministic forward pass.
"""

import sys

import torch
from stable_baselines3 import PPO


class Greedy(torch.nn.Module):
    def __init__(self, policy):
        super().__init__()
        self.policy = policy

    def forward(self, observation):
        return self.policy(observation, deterministic=True)


model = PPO("MlpPolicy", sys.argv[1], device="cpu")
example = torch.zeros(1, *model.observation_space.shape)
options = {"opset_version": 17, "input_names": ["observation"], "dynamo": False}
torch.onnx.export(Greedy(model.policy), example, sys.argv[2], **options)
