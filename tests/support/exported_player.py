"""Replays tests with exported models, as docs/export.md says. It must not import tfrl, nor
TensorFlow unless a model is a SavedModel.

Argument: a JSON list of [model folder, environment in envs/basic.py, seeds]. It prints the actions.
"""

import json
import sys
from pathlib import Path

import numpy as np
from envs import basic


def load(folder, kind):
    if kind == "onnx":
        import onnxruntime

        session = onnxruntime.InferenceSession(f"{folder}/policy.onnx")
        names = [each.name for each in session.get_outputs()]
        return lambda **inputs: dict(zip(names, session.run(None, inputs), strict=True))
    if kind == "litert":
        from ai_edge_litert.interpreter import Interpreter

        return Interpreter(f"{folder}/policy.tflite").get_signature_runner()
    import tensorflow as tf

    return tf.saved_model.load(folder).signatures["serving_default"]


def play(folder, name, seeds):
    """All episodes as one batch. They must be equally long."""
    signature = json.loads(Path(folder, "signature.json").read_text())
    act = load(folder, signature["format"])
    games = [getattr(basic, name)() for _ in seeds]
    seen = [game.reset(seed=seed)[0] for game, seed in zip(games, seeds, strict=True)]
    inputs, steps, is_over = {}, [], False
    if state := signature["inputs"].get("state"):
        inputs["state"] = np.zeros((len(seeds), state["shape"][1]), state["dtype"])
    rewards = np.zeros(len(seeds), np.float32)
    while not is_over:
        if "reward" in signature["inputs"]:
            inputs["reward"] = rewards
        for key, each in signature["inputs"].items():
            if key.startswith("observation"):
                parts = seen
                for part in each.get("path", []):
                    parts = [nested[part] for nested in parts]
                inputs[key] = np.array(parts, each["dtype"])
        if "action_mask" in signature["inputs"]:
            inputs["action_mask"] = np.array([game.action_masks() for game in games])
        outputs = {key: np.array(value) for key, value in act(**inputs).items()}
        assert np.all(outputs.pop("valid", True))
        assert signature["format"] == "savedmodel" or "tensorflow" not in sys.modules
        if state:
            inputs["state"] = outputs.pop("next_state")
        # These environments' actions are plain, or a Dict of one level.
        outputs = {signature["outputs"][k].get("path", [k])[0]: v for k, v in outputs.items()}
        for row, game in enumerate(games):
            action = {key: value[row] for key, value in outputs.items() if key != "value"}
            seen[row], rewards[row], terminated, truncated, _ = game.step(
                action.get("action", action)
            )
            is_over = terminated or truncated
        steps.append(
            {key: value.tolist() for key, value in (outputs | {"reward": rewards}).items()}
        )
    return steps


results = [play(*job) for job in json.loads(sys.argv[1])]
assert "tfrl" not in sys.modules
print(json.dumps(results))
