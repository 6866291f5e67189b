"""Tunes PPO on CartPole with Optuna, prunes poor trials, and saves the winner as a preset.

pip install optuna
python examples/tune.py
tfrl train --env_type=CartPole-v1 --preset=tuned.toml --seed=2
"""

import argparse
import tempfile

import optuna

import tfrl


def tune(env: str, fixed: dict, trial_count: int, preset: str) -> optuna.Study:
    def objective(trial: optuna.Trial) -> float:
        tried = {
            "learning_rate": trial.suggest_float("learning_rate", 1e-5, 1e-2, log=True),
            "gamma": trial.suggest_categorical("gamma", [0.9, 0.98, 0.99]),
            "epoch_count": trial.suggest_int("epoch_count", 2, 10),
        }

        def should_stop(validation: tfrl.Validation) -> bool:
            # Trials reach their checkpoints at slightly different steps, so count them instead.
            scores.append(validation.score)
            trial.report(validation.score, len(scores))
            return trial.should_prune()

        scores: list[float] = []
        with tempfile.TemporaryDirectory() as folder:
            scratch = {"log_dir": folder, "show_episodes": "none"}
            result = tfrl.train(env, fixed | tried | scratch, callback=should_stop, isolate=True)
        if result.was_stopped:
            raise optuna.TrialPruned
        return sum(scores) / len(scores)  # Favours trials that learn early, and keep it up.

    study = optuna.create_study(
        direction="maximize",
        sampler=optuna.samplers.TPESampler(seed=1),
        pruner=optuna.pruners.MedianPruner(n_startup_trials=3, n_warmup_steps=2),
    )
    study.optimize(objective, trial_count)
    tfrl.save_preset(preset, {"env_type": env} | fixed | study.best_params)
    return study


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=30)
    parser.add_argument("--steps", type=int, default=30_000)
    parser.add_argument("--preset", default="tuned.toml")
    options = parser.parse_args()
    best = tune("CartPole-v1", {"max_timestep": options.steps}, options.trials, options.preset)
    print(f"Saved {best.best_params} as {options.preset}")
