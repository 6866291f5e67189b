"""Decides which worker processes a training run starts."""

from tfrl.commands.startup.contract import ParallelCheck
from tfrl.environment.contract.survey import Neighbours
from tfrl.environment.spec import EnvironmentSpec
from tfrl.execution.processes.count import (
    Processes,
    choose_process_count,
    evaluation_steps,
    trains_in_processes,
    validation_pays_for_a_process,
)
from tfrl.runs.checkpoints import Checkpoint
from tfrl.runs.settings.schema import TrainConfig


def training_processes(
    config: TrainConfig,
    spec: EnvironmentSpec,
    backend: str,
    resumed: Checkpoint | None,
    parallel: ParallelCheck,
    has_listener: bool,
) -> Processes:
    """has_listener: a callback waits for each validation's score."""
    run, agent, wanted = config.run, config.agent, config.run.process_count
    if run.environment_count > 1:
        parallel.check_flags(config.cluster, run.thread_count, wanted or 0)
    if config.cluster.ray_address:
        return Processes()
    left = run.max_timestep - (resumed.global_step if resumed else 0)
    episodes = config.checkpoints.validation_episode_count * -(-left // config.save_interval)
    validated = evaluation_steps(spec, episodes)
    collects = not agent.is_offline
    trains = collects and backend == "gymnasium" and trains_in_processes(spec, run)
    steps = validated + left * trains
    count = choose_process_count(wanted, agent, spec, steps, run.environment_count)
    if wanted is None and count > 1 and not parallel.allows(Neighbours.OTHER_PROCESSES):
        return Processes()
    if count:
        return Processes(max(count, run.thread_count), only_evaluate=not trains)
    # Novelty is measured in TensorFlow, so such a run validates in its own process.
    must_wait = backend == "graph" or agent.is_asynchronous or agent.settings["intrinsic_reward"]
    must_wait = must_wait or has_listener or config.checkpoints.test_after_saving
    is_wanted = wanted is None and collects and not must_wait
    if not (is_wanted and validation_pays_for_a_process(agent, spec, validated)):
        return Processes()
    # Unless it reaches out, it shares nothing with an instance in another process.
    is_safe = not spec.reaches_out or parallel.allows(Neighbours.OTHER_PROCESSES)
    return Processes(int(is_safe), only_evaluate=True)
