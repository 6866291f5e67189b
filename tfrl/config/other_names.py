"""What other toolkits, and people, call tfrl's flags. These names are suggested, never accepted."""

import re
from collections.abc import Collection

from tfrl.system.errors import suggestion

OTHER_NAMES = {
    "env_type": "env env_id env_name environment gym_id task",
    "env_kwargs": "env_config env_args env_params gym_kwargs",
    "env_wrappers": "wrapper wrappers env_wrapper wrapper_class",
    "env_backend": "vec_env vec_env_cls",
    "max_episode_steps": "horizon time_limit max_episode_length",
    "action_repeat": "frame_skip frameskip env_frameskip",
    "frame_stack": "n_stack num_stack framestack env_framestack memory",
    "history_input": "use_prev_action use_prev_reward memory",
    "algorithm": "algo alg",
    "preset": "config conf conf_file hyperparams",
    "max_timestep": "steps timesteps total_timesteps n_timesteps num_timesteps total_steps "
    "max_steps train_steps train_for_env_steps total_frames",
    "environment_count": "envs n_envs num_envs nenvs num_env num_environments num_envs_per_worker "
    "num_envs_per_env_runner",
    "process_count": "workers n_workers num_workers num_env_runners num_rollout_workers num_cpus",
    "thread_count": "threads n_threads num_threads",
    "device": "cuda gpu cpu num_gpus",
    "log_dir": "logdir log_folder folder run_dir output_dir save_dir save_path train_dir exp_name "
    "run_name model model_path",
    "initialize_from": "fine_tune fine_tuning pretrained trained_agent warm_start load load_path "
    "load_model transfer",
    "resume": "restore continue",
    "start_over": "overwrite restart force fresh",
    "batch_size": "n_steps num_steps nsteps rollout rollout_length rollout_fragment_length",
    "n_step": "n_steps",
    "minibatch_size": "mini_batch_size sgd_minibatch_size num_minibatches n_minibatches",
    "minibatch_count": "gradient_steps utd_ratio",
    "epoch_count": "epochs n_epochs num_epochs update_epochs ppo_epochs num_sgd_iter",
    "learning_rate": "lr actor_lr policy_lr critic_lr q_lr",
    "learning_rate_schedule": "lr_schedule anneal_lr lr_decay",
    "max_gradient_norm": "max_grad_norm grad_clip clip_grad_norm",
    "gamma": "discount discount_factor",
    "gae_lambda": "lam lambda",
    "entropy_coefficient": "ent_coef entropy_coef entropy_coeff exploration_loss_coeff",
    "value_coefficient": "vf_coef vf_loss_coeff value_loss_coef value_loss_coeff",
    "clip_range": "clip_coef clip_param clip_eps clip_ratio ppo_clip_ratio",
    "value_clip_range": "clip_range_vf vf_clip_param clip_vloss",
    "hidden_sizes": "net_arch fcnet_hiddens hidden_size hidden_dim layers policy_kwargs",
    "activation": "activation_fn fcnet_activation nonlinearity",
    "network_configuration": "policy network architecture",
    "network_has_internal_state": "memory recurrent rnn lstm gru use_lstm use_rnn",
    "recurrent_size": "lstm_hidden_size lstm_cell_size rnn_size",
    "initial_log_std": "log_std_init",
    "normalize_observations": "norm_obs normalize normalize_input obs_norm",
    "normalize_rewards": "norm_reward normalize",
    "normalize_advantages": "norm_adv",
    "extrinsic_reward_manipulator": "reward_scale reward_clip clip_reward clip_rewards",
    "replay_buffer_size": "buffer_size replay_size replay_capacity memory_size",
    "replay_start": "learning_starts start_steps warmup_steps",
    "replay_priority": "per prioritized_replay",
    "target_update_interval": "target_network_frequency target_network_update_freq",
    "policy_delay": "policy_frequency",
    "initial_epsilon": "exploration_initial_eps start_e eps_start",
    "final_epsilon": "exploration_final_eps end_e eps_end",
    "epsilon_decay_steps": "exploration_fraction eps_decay",
    "action_noise_scale": "exploration_noise noise_std",
    "target_noise": "target_policy_noise policy_noise",
    "hindsight": "her",
    "novelty": "rnd curiosity",
    "demonstrations": "dataset expert expert_data offline imitation fine_tune fine_tuning",
    "save_interval_step": "save_freq save_interval checkpoint_freq eval_freq eval_interval",
    "validation_episode_count": "eval_episodes n_eval_episodes num_eval_episodes "
    "evaluation_duration",
    "episode_count": "episodes n_episodes num_episodes",
    "greedy": "deterministic stochastic",
    "checkpoint": "load_best load_checkpoint",
    "loggers": "wandb mlflow tensorboard tensorboard_log track with_wandb",
    "show_episodes": "render capture_video record_video video",
    "trial_count": "trials n_trials num_samples",
    "parallel_trials": "n_jobs",
}
_OF_EVALUATION = re.compile(r"(?:^|_)(?:eval\w*?|val|valid\w*?|test\w*?|held_?out)(?:_|$)")
_EVALUATED_ARGUMENTS = ("validation_env_kwargs", "test_env_kwargs")


def flags_called(name: str, known: Collection[str]) -> list[str]:
    """The known flags that go by this name elsewhere, whatever its case and separators."""
    wanted = _letters(name)
    return [
        flag
        for flag, others in OTHER_NAMES.items()
        if flag in known and wanted in map(_letters, others.split())
    ]


def flag_suggestion(name: str, known: Collection[str], prefix: str = "") -> str:
    """' Did you mean X?' for a flag or a setting that does not exist, or '' when none is close."""
    name = name.lower().replace("-", "_")
    meant = [name] if name in known else flags_called(name, known)
    if not meant and _OF_EVALUATION.search(name):
        if _EVALUATED_ARGUMENTS[0] in known:
            # The closest spelling is often training's own flag, which would train on that data.
            known = [each for each in known if _OF_EVALUATION.search(each)]
            is_about_environment = re.search("env|kwargs|config|data", name)
            meant = [
                each for each in _EVALUATED_ARGUMENTS if is_about_environment and each in known
            ]
        else:
            name = _OF_EVALUATION.sub("_", name).strip("_")
            meant = flags_called(name, known)
    if meant:
        return f" Did you mean {' or '.join(prefix + each for each in meant)}?"
    return suggestion(name, known, prefix)


def _letters(name: str) -> str:
    return re.sub(r"[-_ ]", "", name.lower())
