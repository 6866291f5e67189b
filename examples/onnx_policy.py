"""Plays CartPole with an ONNX export. It needs neither TensorFlow nor tfrl.

python examples/onnx_policy.py logs/cartpole/export_onnx/policy.onnx
"""

import sys

import gymnasium as gym
import onnxruntime

session = onnxruntime.InferenceSession(sys.argv[1])
env = gym.make("CartPole-v1")
observation, _ = env.reset(seed=0)
total, is_over = 0.0, False
while not is_over:
    action, valid = session.run(["action", "valid"], {"observation": observation[None]})
    assert valid[0], "The observation is not finite."
    observation, reward, terminated, truncated, _ = env.step(action[0])
    total, is_over = total + reward, terminated or truncated
print(f"Return: {total}")
