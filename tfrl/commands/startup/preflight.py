"""Checks and describes a run before TensorFlow loads, so that mistakes are reported quickly."""

from gymnasium.spaces import MultiBinary

from tfrl.config.fields import Trait
from tfrl.environment.groups import describe_agents
from tfrl.environment.multi_agent.roster import Roster, listing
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
    if spec.roster:  # First, since it refuses by name what the others would stumble over.
        config.agent.check_environment(spec)
        check_dimensions(spec.roster.policies[0].observations, config.recording.heatmap_dimensions)
        return
    plan_network(config.network, spec.observations)
    if repeat_filler(spec) is None and spec.mask_source and spec.config.repeats[-1] > 1:
        raise UserError(
            "Repeats would take actions that the mask has since forbidden. "
            "Give an action that is always legal as --repeat_filler."
        )
    config.agent.check_environment(spec)
    check_dimensions(spec.observations, config.recording.heatmap_dimensions)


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
    if config.agent.is_off_policy and config.replay.replay_start >= run.max_timestep:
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
    if roster := spec.roster:
        return _describe_game(config, spec, roster)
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
        lines.append(f"{subject}: {head.kind} {head.shape}{layout}{scaling}, into {encoder}")
    lines += [f"Leaves out {name}, which is text" for name in spec.observations.text_leaves]
    for action in spec.actions.heads:
        algorithm, is_discrete = config.agent.algorithm, isinstance(action, CategoricalHead)
        kind = algorithm.discrete_policy if is_discrete else algorithm.continuous_policy
        lines.append(f"Acts on {action.name}: {kind}, {' '.join(str(action.space).split())[:80]}")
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


def _describe_game(config: TrainConfig, spec: EnvironmentSpec, roster: Roster) -> list[str]:
    kind = "who act at once" if roster.act_at_once else "who take turns"
    lines = [f"Agents: {len(roster.agents)}, {kind}"]
    if roster.is_zero_sum:
        lines[0] += ". In random play, one's gain is the others' loss"
    if roster.shares_rewards:
        lines[0] += ". In random play, all get the same return"
    for index, policy in enumerate(roster.policies):
        lines.append(f"Policy {policy.name}, for {listing(roster.agents_of(index))}")
        lines += [f"  {each}" for each in describe_heads(config, spec.of_policy(index))]
    return lines


def warn_of_edits(
    folder: RunFolder, config: TrainConfig, kinds: Trait = Trait.CODE
) -> dict[str, str]:
    """Warns about user code that has changed since training, and returns its new hashes."""
    edited = edited_code(read_stored(folder).code, config, kinds)
    for reference in edited:
        log.warning(f"{reference} has been edited since this run trained on it.")
    return edited
