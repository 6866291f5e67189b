"""A held-out part of a log, as the arrays that the estimates are made from."""

import numpy as np
from optree import tree_map

from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.stepping.acting import Actor
from tfrl.experience.log import Log, Parts, rows_of
from tfrl.experience.replay.ring_storage import spans
from tfrl.offline.steps import observations_of
from tfrl.spaces.actions import Action

PER_STEP, RETURN, DISCOUNTED = "reward per step", "return", "discounted return"
MOST_INPUTS = 1000
_MOST_DECISIONS = 50_000
_LONGEST_FIXED_EPISODE = 300
_HISTORY_DECAY, _HISTORY_WEIGHT = 0.6, 0.5
_WIDTH = 1024


class Evidence:
    """N rows: each stretch's decisions, and then the observation that it ends on."""

    def __init__(self, log: Log, part: Parts, spec: EnvironmentSpec, gamma: float) -> None:
        self.log, self.spec = log, spec
        self.is_too_wide = sum(x[0].size for x in log.observation.values()) > MOST_INPUTS
        self.stretches = own = log.part(part, _MOST_DECISIONS // (25 if self.is_too_wide else 1))
        self.rows = rows = rows_of(own) % len(log.reward)
        """In the log."""
        sizes = own["length"] + 1
        self.firsts = np.cumsum(sizes) - sizes
        """[stretches]"""
        self.offset = np.arange(len(rows)) - np.repeat(self.firsts, sizes)
        self.is_decision = self.offset < np.repeat(own["length"], sizes)
        self.unit = np.repeat(np.unique(own["unit"], return_inverse=True)[1], sizes)
        self.reward, self.terminated = log.reward[rows], log.terminated[rows] & self.is_decision
        self.logged = Action._make(each[rows] for each in log.action)
        self.elapsed = self.offset + np.repeat(own["elapsed"], sizes)
        self.horizon = _horizon(log)
        self.measure, self.gamma = DISCOUNTED if log.terminated.any() else PER_STEP, gamma
        if self.horizon:
            self.measure, self.gamma = RETURN, 1.0
            self.terminated |= self.is_decision & (self.elapsed >= self.horizon - 1)
        is_from_start = log.is_episodic and self.measure != PER_STEP
        self.is_start = self.is_decision & ((self.elapsed == 0) | (not is_from_start))
        """Where the estimated reward begins."""

    @property
    def unit_count(self) -> int:
        return int(self.unit.max(initial=-1)) + 1

    @property
    def unseen_loss(self) -> float:
        """What the log's other parts lose, in this measure, by rewards below any in this one."""
        log = self.log
        rewards = log.reward[spans(log.stretches["start"], log.stretches["length"])]
        shortfall = np.maximum(self.reward[self.is_decision].min() - rewards, 0).mean()
        if self.measure == PER_STEP:
            return shortfall
        return shortfall * (self.horizon or 1 / (1 - self.gamma * (1 - log.terminated.mean())))

    def rows_by_offset(self) -> list[np.ndarray]:
        """The first rows of all stretches, then the second ones, and so on."""
        order = np.argsort(self.offset, kind="stable")
        return np.split(order, np.cumsum(np.bincount(self.offset))[:-1])

    def proposals(self, actor: Actor) -> Action:
        """The greedy actions [N, ...] of a policy that has seen each stretch up to there."""
        spec, count = self.spec, len(self.rows)
        seen, mask = observations_of(self.log, self.stretches, spec), self.log.mask[self.rows]
        policy = np.zeros((count, spec.actions.logit_count + 2 * spec.actions.number_count))
        # Columns that run side by side. One width for all calls, so that a graph is traced once.
        has_memory = actor.initial_state(1).size > 0
        firsts = self.firsts if has_memory else np.arange(count)
        lasts, width = np.append(firsts[1:], count) - 1, min(len(firsts), _WIDTH)
        for begun in range(0, len(firsts), width):
            columns = np.minimum(begun + np.arange(width), len(firsts) - 1)
            first, last, state = firsts[columns], lasts[columns], actor.initial_state(width)
            for step in range((last - first).max() + 1):
                rows = np.minimum(first + step, last)
                found, _, state = actor(tree_map(lambda x, at=rows: x[at], seen), mask[rows], state)
                policy[rows[first + step <= last]] = found[first + step <= last]
        noise = np.zeros((count, spec.actions.logit_count + spec.actions.number_count))
        return spec.actions.encode(spec.actions.decode_heads(spec.actions.sample(policy, noise)))

    def encoded(self, action: Action) -> np.ndarray:
        """[N, logits + numbers]: one-hot choices, and numbers in the logged ones' deviations."""
        sizes, usual = self.spec.actions.choice_sizes, self.logged.numbers[self.is_decision]
        options = [action.choices[:, i, None] == np.arange(n) for i, n in enumerate(sizes)]
        return np.hstack(
            [*(2.0 * x - 1 / len(x[0]) * 2 for x in options), _standard(action.numbers, usual)]
        )

    def observed(self) -> np.ndarray:
        """[N, F]: standardised numbers, and one-hot categories."""
        parts = []
        for head in self.spec.observations.heads:
            values = self.log.observation[head.name][self.rows].reshape(len(self.rows), -1)
            if head.kind == "category":
                parts += [each[:, None] == np.unique(each) for each in values.T]
            else:
                parts.append(
                    _standard(values.astype(float), values[self.is_decision].astype(float))
                )
        return np.hstack(parts).astype(float)

    def states(self, observed: np.ndarray) -> np.ndarray:
        """[N, F]: with a fading mean of the steps before, since a plant's readings seldom show all
        of its state. Without that, an action whose effect is delayed would seem to have none.
        """
        steps = np.hstack([observed, self.encoded(self.logged)])
        past = np.hstack([observed, np.zeros_like(steps[:, observed.shape[1] :])])
        for rows in self.rows_by_offset()[1:]:
            past[rows] = _HISTORY_DECAY * past[rows - 1] + (1 - _HISTORY_DECAY) * steps[rows - 1]
        past[:, : observed.shape[1]] -= observed
        parts = [observed, _HISTORY_WEIGHT * _standard(past, past[self.is_decision])]
        if self.horizon:
            parts.append(4 * self.elapsed[:, None] / self.horizon - 2)
        return np.hstack(parts)


def _horizon(log: Log) -> int:
    """The episodes' time limit, if it is short and enough of them reach it; otherwise 0."""
    lasts = log.stretches[np.diff(log.stretches["unit"], append=-1) != 0]
    lengths = lasts["elapsed"] + lasts["length"]
    is_cut_off = ~log.terminated[lasts["start"] + lasts["length"] - 1]
    limited = lengths[is_cut_off] if is_cut_off.mean() > 0.1 else lengths
    # An episode that is cut off may lack its last decision.
    is_limit = np.mean(limited == limited.max()) > 0.9 and lengths.max() <= limited.max() + 1
    is_short = limited.max() <= _LONGEST_FIXED_EPISODE
    return int(limited.max()) if log.is_episodic and is_limit and is_short else 0


def _standard(values: np.ndarray, usual: np.ndarray) -> np.ndarray:
    deviation = usual.std(0)
    is_constant = deviation <= 1e-6 * np.abs(usual.mean(0))
    return np.clip((values - usual.mean(0)) / np.where(is_constant, 1, deviation), -10, 10)
