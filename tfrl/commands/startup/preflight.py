"""Checks and describes a run before TensorFlow loads, so that mistakes are reported quickly."""

from gymnasium.spaces import MultiBinary

from tfrl.commands.startup import games
from tfrl.config.fields import Trait
from tfrl.environment.groups import describe_agents
from tfrl.environment.rewards import make_manipulator
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.stepping.runner import repeat_filler
from tfrl.networks.plan import plan_network
from tfrl.runs.config_file import read_stored
from tfrl.runs.folder import RunFolder
from tfrl.runs.settings.memory import check_fits_memory
from tfrl.runs.settings.named_code import edited_code
from tfrl.runs.settings.schema import TrainConfig
from tfrl.spaces.actions import CategoricalHead
from tfrl.stats.pictures.value_plane import check_dimensions
from tfrl.system.errors import UserError
from tfrl.system.messages import log
from tfrl.system.seeds import Purpose


def check_compatible(config: TrainConfig, spec: EnvironmentSpec) -> None:
    """Raises if the settings do not suit the environment's spaces."""
    make_manipulator(config.environment.extrinsic_reward_manipulator)
    config.agent.check_environment(
        spec
    )  # First, since it names what the others would stumble over.
    for own in map(spec.of_policy, range(len(spec.policy_names))):
        plan_network(config.network, own.observations)
        if repeat_filler(own) is None and own.mask_size and own.config.repeats[-1] > 1:
            raise UserError(
                "Repeats would take actions that the mask has since forbidden. "
                "Give an action that is always legal as --repeat_filler."
            )
    check_dimensions(spec.of_policy(0).observations, config.recording.heatmap_dimensions)


def check_trainable(config: TrainConfig, spec: EnvironmentSpec) -> None:
    """The checks that only training needs: memory, timing, features and --episode_return."""
    check_fits_memory(config, spec)
    _warn_of_timing(config)
    for feature in config.agent.features:
        feature.check_training(spec)
    if not config.returns.episode_return:
        return
    if not spec.step_limit:
        raise UserError("--episode_return waits for whole episodes. Add --max_episode_steps.")
    if config.agent.has_store and config.replay.replay_buffer_size <= spec.step_limit:
        raise UserError(
            f"--episode_return stores whole episodes. Raise --replay_buffer_size above their "
            f"limit of {spec.step_limit} steps."
        )


def _warn_of_timing(config: TrainConfig) -> None:
    run, batches, optimizer = config.run, config.batches, config.optimizer
    if (
        config.agent.is_off_policy
        and config.agent.has_store
        and config.replay.replay_start >= run.max_timestep
    ):
        log.warning("The run ends before it learns. Raise --max_timestep above --replay_start.")
    group_size = run.environment_count // (config.worker_count if config.threads_learn else 1)
    decisions = batches.batch_size * (batches.big_batch_size or group_size)
    steps = decisions * config.environment.repeats[0]
    if 0 < min(optimizer.encoder_frozen_steps, optimizer.encoder_trainable_steps) < steps:
        log.warning(
            f"An update comes every {steps:,} steps, and may miss the encoders' shorter periods. "
            "Raise --encoder_frozen_steps and --encoder_trainable_steps to that."
        )


def describe_heads(config: TrainConfig, spec: EnvironmentSpec) -> list[str]:
    """Lines for the console on how observations, actions, masks and rewards are handled."""
    return games.describe_policies(spec, lambda own: _describe_policy(config, own))


def _describe_policy(config: TrainConfig, spec: EnvironmentSpec) -> list[str]:
    plan = plan_network(config.network, spec.observations)
    lines = []
    for each in plan.heads + plan.state_heads:
        head = each.head
        layout = f" as {head.layout}" if each.keeps_grid else ""
        scaling = ", divided by 255" if each.is_pixels else ""
        encoder = plan.user_layer or each.encoder
        subject = f"Observes {head.name}"
        if each not in plan.heads:
            subject = f"Its critic also reads {head.name.removeprefix('#')}"
        kind = f"{head.kind} {head.shape}{layout}{scaling}, into {encoder}"
        lines.append(f"{subject}: {head.entities.describe() if head.entities else kind}")
    lines += [f"Leaves out {name}, which is text" for name in spec.observations.text_leaves]
    for action in spec.actions.heads:
        algorithm, is_discrete = config.agent.algorithm, isinstance(action, CategoricalHead)
        kind = algorithm.policy_name or ("categorical" if is_discrete else "Gaussian")
        lines.append(f"Acts on {action.name}: {kind}, {' '.join(str(action.space).split())[:80]}")
    for action, entities, _ in spec.actions.named_pointers:
        lines.append(f"Its {action.name} is an index into {entities.name}, among those present")
    lines.append(f"Action masks: {spec.mask_source or 'none'}")
    masked = [head for head in spec.actions.heads if isinstance(head, CategoricalHead)]
    if spec.mask_source and len(masked) > 1:
        order = ", ".join(f"{head.name} ({sum(head.sizes)})" for head in masked)
        lines[-1] += f"; a flat mask is read as {order}"
    if spec.mask_source and any(isinstance(head.space, MultiBinary) for head in masked):
        meaning = "forces it on" if spec.actions.masks_force_bits else "means that it may be set"
        lines[-1] += f"; with one entry for each bit, 1 {meaning}"
    if spec.shared_generators:
        lines.append(f"Draws from {' and '.join(sorted(spec.shared_generators))}: seeded by tfrl")
    if spec.reward_shape:
        lines.append(f"Rewards: vectors of shape {spec.reward_shape}, reported as their sum")
    if spec.agent_count > 1:
        lines.append(describe_agents(spec))
    if items := spec.items:
        has_own = {
            Purpose.TRAINING: spec.training,
            Purpose.VALIDATION: items.validation_share,
            Purpose.TEST: items.test_share or not spec.training,
        }
        listed = ", ".join(
            f"{items.count(each):,} {each.name.lower()} items" for each in has_own if has_own[each]
        )
        lines.append(f"Data set: {listed}")
    return [*lines, *spec.description]


def warn_of_edits(
    folder: RunFolder, config: TrainConfig, kinds: Trait = Trait.CODE
) -> dict[str, str]:
    """Warns about user code that has changed since training, and returns its new hashes."""
    edited = edited_code(read_stored(folder).code, config, kinds)
    for reference in edited:
        log.warning(f"{reference} has been edited since this run trained on it.")
    return edited
