"""Chooses the heatmaps of a recorded episode."""

import numpy as np
from optree import tree_map

from tfrl.environment.screens.frame_capture import Frame
from tfrl.environment.spec import EnvironmentSpec
from tfrl.stats.input_ranges import Ranges
from tfrl.stats.pictures import heatmaps
from tfrl.stats.pictures.heatmaps import Critic, FrameInputs, Heatmap, ScalarField
from tfrl.stats.pictures.value_plane import PlaneAxes, plane_heatmap


def episode_heatmaps(
    spec: EnvironmentSpec,
    episode: FrameInputs,
    frames: list[Frame],
    critic: Critic,
    ranges: Ranges,
    axes: PlaneAxes,
) -> list[Heatmap]:
    """episode: the inputs of its L decisions, and then its last observation."""
    supplied = None if axes.are_chosen else heatmaps.environment_heatmap(frames)
    steps, seen = [frame.step for frame in frames], episode.observation
    views = tree_map(lambda values: values[steps], episode)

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
