"""Everything that the report asks a network about a recorded episode."""

from typing import NamedTuple

import numpy as np
from optree import tree_map

from tfrl.environment.episodes import EpisodeTrace
from tfrl.environment.screens.frame_capture import Frame
from tfrl.environment.spec import EnvironmentSpec
from tfrl.experience.batch import concatenate
from tfrl.spaces.actions import MASKED_LOGIT
from tfrl.stats.explanation.effects import (
    Decisions,
    Effects,
    Questioner,
    RuleMap,
    inputs_of,
    measure_effects,
    rule_maps,
)
from tfrl.stats.input_ranges import Ranges, with_episode_for_unknown
from tfrl.stats.pictures import heatmaps
from tfrl.stats.pictures.heatmaps import FrameInputs, Heatmap, ScalarField
from tfrl.stats.pictures.inspector import Inspector
from tfrl.stats.pictures.value_plane import PlaneAxes, plane_heatmap


class Explanation(NamedTuple):
    ranges: Ranges
    has_training_ranges: bool
    """If false, the ranges are the episode's own."""
    values: np.ndarray
    """[L], all from the same weights. In training, those that acted changed along the way."""
    effects: Effects
    rules: list[RuleMap]
    heatmaps: list[Heatmap]


def explain(
    spec: EnvironmentSpec,
    trace: EpisodeTrace,
    critic: Inspector,
    training_ranges: Ranges,
    frames: list[Frame],
    axes: PlaneAxes,
) -> Explanation:
    """frames: those that get heatmaps, if any."""
    steps = trace.steps
    ranges = with_episode_for_unknown(training_ranges, spec.observations, steps.observation)
    last = trace.final_observation or trace.observation_at(len(trace) - 1)
    observations = concatenate([steps.observation, tree_map(lambda x: x[None], last)], axis=0)
    masks = steps.policy[:, : spec.mask_size] != MASKED_LOGIT
    value_masks = np.concatenate([masks, masks[-1:]])[:, : spec.value_mask_size]
    whole = critic.inputs_along(observations, value_masks)
    decided = tree_map(lambda values: values[:-1], whole)

    decisions = Decisions(spec.actions, steps.policy)
    questioner = Questioner(spec, critic, decisions, decided, masks)
    effects = measure_effects(questioner, inputs_of(spec.observations), ranges)
    maps = _heatmaps(spec, whole, frames, critic, ranges, axes) if frames else []
    if frames and spec.actions.named_pointers:
        maps.insert(0, heatmaps.entity_heatmap(spec.actions, steps, frames))
    return Explanation(
        ranges,
        bool(training_ranges),
        critic.values(*decided) if trace.summary.get("source") == "train" else steps.value,
        effects,
        rule_maps(questioner, effects, ranges),
        maps,
    )


def _heatmaps(
    spec: EnvironmentSpec,
    episode: FrameInputs,
    frames: list[Frame],
    critic: Inspector,
    ranges: Ranges,
    axes: PlaneAxes,
) -> list[Heatmap]:
    """episode: the inputs of its L decisions, and then its last observation."""
    supplied = None if axes.are_chosen else heatmaps.environment_heatmap(frames)
    steps, seen = [frame.step for frame in frames], episode.observation
    views = episode.take(steps)
    if not spec.observations.arrays:  # A set has no axes to sweep.
        return [supplied] if supplied else []

    def heatmap_of(field: ScalarField, views: FrameInputs, dimensions: tuple[int, ...]) -> Heatmap:
        if not axes.are_chosen and (cell_heatmap := heatmaps.map_heatmap(frames, views, field)):
            return cell_heatmap
        if not axes.are_chosen and (image := spec.observations.largest_image):
            return heatmaps.saliency_heatmap(image, views, field, ranges[image.name])
        return plane_heatmap(spec.observations, seen, steps, views, field, dimensions)

    maps = [supplied or heatmap_of(critic, views, axes.dimensions)]
    if critic.has_intrinsic_reward:
        by_step = views._replace(state=np.array(steps)[:, None])
        bonus = heatmap_of(critic.intrinsic_reward(seen), by_step, maps[0].dimensions)
        maps.append(heatmaps.as_novelty(bonus, spec.maps_visits))
    for title in critic.feature_map_titles:
        maps.append(Heatmap(title, critic.feature_maps(title, *views), colours="magma"))
    return maps
