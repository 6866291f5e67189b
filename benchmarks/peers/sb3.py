"""Stable-Baselines3's side of `speed.py`, run in the peer's own environment.

Arguments: a JSON description of the work, and the thread count. It prints one number.
"""

import json
import sys
import time
from types import ModuleType

import stable_baselines3
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecFrameStack


def training_speed(model: BaseAlgorithm, steps: int) -> float:
    model.learn(1).learn(1, reset_num_timesteps=False)  # Two updates compile and warm up.
    start, first = time.perf_counter(), model.num_timesteps
    model.learn(steps, reset_num_timesteps=False)
    return (model.num_timesteps - first) / (time.perf_counter() - start)


def shapes(work: dict) -> dict:
    return {
        "n_steps": work["batch_size"],
        "batch_size": work["minibatch_size"],
        "n_epochs": work["epoch_count"],
        "ent_coef": 0.01,
        "seed": 1,
        "device": "cpu",
    }


def cartpoles(count: int = 8) -> object:
    return make_vec_env("CartPole-v1", count, seed=1)


def mlp(work: dict) -> float:
    name, network = work.get("env_type", "CartPole-v1"), {"net_arch": [work.get("width", 64)] * 2}
    environments = make_vec_env(name, work["environment_count"], seed=1)
    model = PPO("MlpPolicy", environments, policy_kwargs=network, **shapes(work))
    return training_speed(model, work["steps"])


def lstm(work: dict) -> float:
    from sb3_contrib import RecurrentPPO

    network = {"lstm_hidden_size": 64, "net_arch": [64, 64]}
    model = RecurrentPPO("MlpLstmPolicy", cartpoles(), policy_kwargs=network, **shapes(work))
    return training_speed(model, work["steps"])


def pong(work: dict) -> float:
    import ale_py

    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    games = VecFrameStack(
        make_atari_env("PongNoFrameskip-v4", work["environment_count"], seed=1), 4
    )
    return training_speed(PPO("CnnPolicy", games, **shapes(work)), work["steps"])


def off_policy(work: dict, library: ModuleType = stable_baselines3) -> float:
    model = getattr(library, work["algorithm"].upper())(
        "MlpPolicy",
        work["env_type"],
        policy_kwargs={"net_arch": [work["width"]] * 2},
        train_freq=work["batch_size"],
        gradient_steps=work["minibatch_count"],
        batch_size=work["minibatch_size"],
        learning_starts=0,
        seed=1,
        device="cpu",
    )
    return training_speed(model, work["steps"])


def tuned(work: dict) -> float:
    """RL Zoo's settings for CartPole-v1."""
    model = PPO(
        "MlpPolicy",
        cartpoles(),
        n_steps=32,
        batch_size=256,
        n_epochs=20,
        gamma=0.98,
        gae_lambda=0.8,
        learning_rate=lambda left: 1e-3 * left,
        clip_range=lambda left: 0.2 * left,
        seed=work["seed"],
        device="cpu",
    )
    model.learn(work["steps"]).save(work["path"])
    return model.num_timesteps


def score(work: dict) -> float:
    return evaluate_policy(PPO.load(work["path"]), cartpoles(), 100)[0]


def evaluation(work: dict) -> float:
    model, environments = PPO.load(work["path"]), cartpoles()
    start = time.perf_counter()
    _, lengths = evaluate_policy(model, environments, work["episodes"], return_episode_rewards=True)
    return sum(lengths) / (time.perf_counter() - start)


if __name__ == "__main__":
    given = json.loads(sys.argv[1])
    torch.set_num_threads(int(sys.argv[2]))
    jobs = {job.__name__: job for job in (mlp, lstm, pong, off_policy, tuned, score, evaluation)}
    print(jobs[given["job"]](given))
