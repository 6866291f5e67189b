"""Replays a recorded episode to capture its frames, and checks that it runs the same way."""

from contextlib import closing
from dataclasses import replace

import numpy as np

from tfrl.environment.contract.generators import with_private_generators
from tfrl.environment.episodes import EpisodeTrace
from tfrl.environment.multi_agent.runner import open_runner
from tfrl.environment.probe import probe_start
from tfrl.environment.screens.frame_capture import CapturedFrames, FrameCapture
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.stepping.runner import EnvRunner


def replay_and_capture(
    spec: EnvironmentSpec, trace: EpisodeTrace, max_frames: int, render: bool
) -> CapturedFrames | None:
    """The frames of a replay of the trace, or None if the environment behaves differently."""
    spec = with_private_generators(spec)
    if spec.roster:
        spec = replace(spec, roster=replace(spec.roster, opponents_move=False))
    with closing(open_runner(spec, "The replayed environment", render)) as runner:
        runner.reset(trace.start or probe_start(spec, 0))
        capture = FrameCapture(runner.env, spec, max_frames, len(trace))
        states = [*trace.steps.world_state, trace.final_world_state]
        actions = spec.actions.decode(trace.steps.action)
        for step, state in enumerate(states):
            # Forced states skip the first observation, and a graph world's noise is not kept.
            comparable = not trace.has_states or (step > 0 and not spec.is_graph_world)
            if comparable and not _sees_the_same(runner, trace, step):
                return None
            if trace.has_states and state is not None:
                runner.env.unwrapped.state = np.array(state, np.float64)  # type: ignore[attr-defined]
            capture.add_frame(step, is_last=step == len(trace))
            if step < len(trace):
                result = runner.step(actions[step])
                capture.add_info(runner.info)
                same_reward = np.isclose(result.raw_reward, trace.steps.raw_reward[step])
                if not trace.has_states and not same_reward:
                    return None
        return capture.captured


def _sees_the_same(runner: EnvRunner, trace: EpisodeTrace, step: int) -> bool:
    expected = trace.observation_at(step) or {}
    # Graph twins compute in float32, and Gymnasium in float64.
    tolerance = 1e-2 if trace.has_states else 1e-6
    return all(
        np.allclose(runner.observation[head.name], expected[head.name], tolerance, tolerance)
        for head in runner.spec.observations.heads
        if expected
    )
