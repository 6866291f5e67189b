"""rejax's side of `speed.py`, run in the peer's own environment.

Arguments: a JSON description of the work, and the thread count. It prints steps per second.
"""

import json
import os
import sys
import time


def training_speed(work: dict, threads: int) -> float:
    # XLA sizes its thread pool by the cores that the process may use.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])
    import jax
    from rejax import PPO

    rollout = work["environment_count"] * work["batch_size"]
    steps = work["steps"] // rollout * rollout
    algorithm = PPO.create(
        env="CartPole-v1",
        num_envs=work["environment_count"],
        num_steps=work["batch_size"],
        num_epochs=work["epoch_count"],
        num_minibatches=rollout // work["minibatch_size"],
        total_timesteps=steps,
        eval_freq=steps,
        skip_initial_evaluation=True,
        max_grad_norm=0.5,
        agent_kwargs={"activation": "tanh", "hidden_layer_sizes": (64, 64)},
    ).replace(eval_callback=lambda *_: ())
    key = jax.random.PRNGKey(1)
    train = jax.jit(algorithm.train).lower(key).compile()
    start = time.perf_counter()
    state, _ = jax.block_until_ready(train(key))
    return int(state.global_step) / (time.perf_counter() - start)


if __name__ == "__main__":
    print(training_speed(json.loads(sys.argv[1]), int(sys.argv[2])))
