"""Dispatch: a queue of jobs whose length changes, and one machine. See docs/features/sets.md.

tfrl train --env_type=examples/dispatch.py:Dispatch --action_entities=observation
"""

from typing import Any, ClassVar, NamedTuple

import gymnasium as gym
import numpy as np


class Job(NamedTuple):
    arrival: float
    duration: float
    due: float
    weight: float


class Dispatch(gym.Env):
    """Each step runs one waiting job to its end. A job costs its weight for each hour that it is
    overdue, and the episode ends when all are done.
    """

    metadata: ClassVar[dict[str, Any]] = {"render_modes": ["ansi"], "render_fps": 2}  # type: ignore[misc]

    def __init__(self, backlog: int = 8, arrivals: int = 24, render_mode: str | None = None):
        """backlog: the jobs that wait at the start. arrivals: those that come later."""
        self.backlog, self.arrivals, self.render_mode = backlog, arrivals, render_mode
        job = gym.spaces.Box(-np.inf, np.inf, (3,))
        self.observation_space = gym.spaces.Sequence(job, stack=True)
        self.action_space = gym.spaces.Discrete(backlog + arrivals)

    def get_observation_names(self) -> list[str]:
        return ["duration", "hours until due", "weight"]

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        draw, arrival = self.np_random, 0.0
        self.clock, self.open_jobs = 0.0, []
        for index in range(self.backlog + self.arrivals):
            arrival += draw.exponential(5.5) if index >= self.backlog else 0
            duration, slack = draw.uniform(1, 10), draw.uniform(0, 8 * self.backlog)
            due = arrival + duration + slack
            self.open_jobs.append(Job(arrival, duration, due, draw.uniform(1, 5)))
        return self.observe(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        start, end = self.clock, self.clock + self.waiting[action].duration
        cost = sum(x.weight * (end - max(x.due, start)) for x in self.open_jobs if x.due < end)
        del self.open_jobs[action]
        self.clock = end
        return self.observe(), -cost, not self.open_jobs, False, {}

    def observe(self) -> np.ndarray:
        """With nothing to do, the machine idles until the next job."""
        if self.open_jobs:
            self.clock = max(self.clock, self.open_jobs[0].arrival)
        self.waiting = [job for job in self.open_jobs if job.arrival <= self.clock]
        rows = [(job.duration, job.due - self.clock, job.weight) for job in self.waiting]
        return np.array(rows, np.float32).reshape(-1, 3)

    def render(self) -> Any:
        rows = [
            f"{i:>3} {'#' * round(x.duration):<10} {x.due - self.clock:>+6.0f} {x.weight:>6.1f}"
            for i, x in enumerate(self.waiting)
        ]
        return "\n".join([f"hour {self.clock:<9.0f} due in weight", *rows])


def apparent_tardiness_cost(jobs: np.ndarray, mask: Any, generator: Any) -> int:
    """The rule of Vepsalainen and Morton (1987): weight per hour, discounted by the slack."""
    duration, until_due, weight = jobs.T
    urgency = np.exp(np.minimum(duration - until_due, 0) / (2 * duration.mean()))
    return int((urgency * weight / duration).argmax())
