"""Plays CartPole with a LiteRT export. It needs neither TensorFlow nor tfrl.

python examples/litert_policy.py logs/cartpole/export_litert/policy.tflite
"""

import sys

import gymnasium as gym
from ai_edge_litert.interpreter import Interpreter

act = Interpreter(sys.argv[1]).get_signature_runner()
env = gym.make("CartPole-v1")
observation, _ = env.reset(seed=0)
total, is_over = 0.0, False
while not is_over:
    outputs = act(observation=observation[None])
    assert outputs["valid"][0], "The observation is not finite."
    observation, reward, terminated, truncated, _ = env.step(outputs["action"][0])
    total, is_over = total + reward, terminated or truncated
print(f"Return: {total}")
