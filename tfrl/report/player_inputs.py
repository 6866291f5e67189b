"""What the agent observed in an episode, and each input's effect, for the player."""

from typing import Any

import numpy as np

from tfrl.report.pages import compact, image_url
from tfrl.spaces.observations import Observation, ObservationHead, ObservationSpec
from tfrl.stats.explanation.effects import Input
from tfrl.stats.explanation.episode import Explanation
from tfrl.stats.input_ranges import Range
from tfrl.system.files import as_json

MAX_INPUTS_SHOWN = 256
_MAX_NUMBERS, _MAX_TILES, _MAX_PIXELS = 800_000, 8, 8_000_000


def shown_inputs(explanation: Explanation, length: int) -> list[Input]:
    """All of them or, if that is too much for a page, those with the largest effects."""
    inputs, effects = explanation.effects.inputs, explanation.effects.values.max(2).mean(0)
    most = min(MAX_INPUTS_SHOWN, _MAX_NUMBERS // length)
    wanted = {inputs[index] for index in np.argsort(-effects, kind="stable")[:most]}
    wanted |= {each for rule in explanation.rules for each in rule.inputs}
    return [each for each in inputs if each in wanted]


def input_data(
    spec: ObservationSpec,
    observation: Observation,
    frame_steps: list[int],
    explanation: Explanation,
    shown: list[Input],
) -> dict[str, Any]:
    """observation [L, ...]. frame_steps: where images are shown."""
    heads, effects = {head.name: head for head in spec.heads}, explanation.effects
    largest = dict(zip(effects.inputs, effects.values.max(2).T.round(4), strict=True))
    rows = [
        _input(spec, heads[each.head], each.entry, observation, explanation.ranges[each.head])
        | {"effect": as_json(largest[each])}
        for each in shown
    ]
    for name, effect in effects.of_the_past.items():
        rows.append({"name": name, "key": None, "effect": as_json(effect.round(4))})
    total = sum(1 if head.is_image else spec.names[head.name].size for head in spec.heads)
    return {
        "inputs": rows,
        "inputsLeftOut": total - len(shown),
        "effectSteps": effects.steps.tolist(),
        "hasTrainingRanges": explanation.has_training_ranges,
        "images": [
            _image(spec, head, observation[head.name], frame_steps, explanation.ranges[head.name])
            for head in spec.heads
            if head.is_image
        ],
    }


def _input(
    spec: ObservationSpec,
    head: ObservationHead,
    entry: int | None,
    observation: Observation,
    usual: Range,
) -> dict[str, Any]:
    names = spec.names[head.name]
    key = head.name if head.path and entry is not None and names.size > 1 else None
    if entry is None:
        return {"name": names.title, "key": key}
    if head.entities:  # Its values are in the table of entities.
        return {"name": names.entry(entry), "key": head.name if head.path else None}
    values = head.frames(observation[head.name])[:, -1, entry]
    own = usual.of_entry(entry)
    return {
        "name": names.entry(entry),
        "key": key,
        "values": compact(values) if head.dtype.kind == "f" else values.tolist(),
        "categories": names.options[entry] if names.options else None,
        "firstCategory": int(head.low.flat[entry]) if names.options else None,
        "range": compact([own.low, own.high]),
        "farSteps": np.flatnonzero(own.is_far_outside(values)).tolist(),
    }


def _image(
    spec: ObservationSpec,
    head: ObservationHead,
    values: np.ndarray,
    frame_steps: list[int],
    usual: Range,
) -> dict[str, Any]:
    """The frames of a stack and the channels side by side, unless they are red, green and blue."""
    steps = sorted({min(step, len(values) - 1) for step in frame_steps})
    steps = steps[:: 1 + len(steps) * head.size // _MAX_PIXELS]
    images, names = head.channels_last(values[steps]), spec.names[head.name]
    channels = head.shape[head.layout.index("c")] if "c" in head.layout else 1
    is_photo = head.dtype == np.uint8 and not names.channels and usual.high.max() > 31
    is_colour = is_photo and channels == 3

    def of_channels(bound: np.ndarray) -> np.ndarray:
        frames = np.resize(bound, (1, *head.shape))  # One for each frame of tfrl's stack.
        return head.channels_last(frames)[0]

    low, high = of_channels(usual.low).min((0, 1)), of_channels(usual.high).max((0, 1))
    is_far = Range(low, high, low, low, 0).is_far_outside(images).any((1, 2, 3))
    if not is_photo:
        scaled = (images - low) / np.where(high > low, high - low, 1)
        images = (255 * np.clip(scaled, 0, 1)).astype(np.uint8)
    tiles = np.split(images, images.shape[3] // (3 if is_colour else 1), axis=3)
    per_frame = 1 if is_colour else channels
    labels = []
    for tile in range(len(tiles)):
        frame, channel = divmod(tile, per_frame)
        words = [f"frame {frame + 1}"] if len(tiles) > per_frame else []
        if per_frame > 1:
            words.append(names.channels[channel] if names.channels else f"channel {channel}")
        labels.append(", ".join(words))
    gap = np.full_like(tiles[0][:, :, :1], 255)
    strips = np.concatenate(
        [each for tile in tiles[-_MAX_TILES:] for each in (gap, tile)][1:], axis=2
    )
    return {
        "name": names.title,
        "steps": steps,
        "tiles": labels[-_MAX_TILES:],
        "pictures": [image_url(each if is_colour else each[..., 0]) for each in strips],
        "isFar": is_far.tolist(),
    }
