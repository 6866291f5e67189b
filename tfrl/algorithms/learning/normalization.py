"""Updates a network's normalisers from fresh batches."""

from __future__ import annotations

import functools

from tfrl.algorithms.learning.samples import next_observation_of
from tfrl.experience.batch import ExperienceBatch
from tfrl.networks.moments import Moments, is_outgrown, merged, moments_of
from tfrl.networks.network import Network
from tfrl.system.lazy import tf


def batch_moments(network: Network, batch: ExperienceBatch) -> tuple[Moments, ...]:
    """The batch's moments for each of the network's normalisers, in their order."""
    trajectory = batch.trajectory
    is_live = tf.reshape(trajectory.steps > 0, [-1])
    returns = tf.reshape(batch.return_so_far, (is_live.shape[0], -1))

    def live_rows(head: str) -> tf.Tensor:
        rows = network.model.rows_with(head, trajectory.observation)
        return is_live if rows is None else is_live & tf.reshape(rows, [-1])

    by_head = {
        name: head.batch_moments(trajectory.observation[name], live_rows(name))
        for name, head in network.inputs.items()
        if head.moments is not None
    }
    if (pooled := network.pooled_heads) and set(pooled) <= by_head.keys():
        by_head |= dict.fromkeys(pooled, functools.reduce(merged, [by_head[k] for k in pooled]))
    found = list(by_head.values())
    if network.return_moments is not None:
        found.append(return_moments(batch))
    if intrinsic := network.intrinsic:
        seen = next_observation_of(trajectory)
        found += [head.batch_moments(seen[k], live_rows(k)) for k, head in intrinsic.inputs.items()]
        found.append(moments_of(returns[:, 1:], is_live))
    return tuple(found)


def return_moments(batch: ExperienceBatch) -> Moments:
    """The moments of the batch's running extrinsic returns."""
    is_live = tf.reshape(batch.trajectory.steps > 0, [-1])
    return moments_of(tf.reshape(batch.return_so_far[..., 0], (-1, 1)), is_live)


def start_reward_scale(network: Network, moments: tuple[Moments, ...]) -> tuple[Moments, ...]:
    """Merges the returns' moments now if the rewards have no fitting scale yet, so that no update
    sees huge ones. Returns the moments that are left to merge after the update.
    """
    left = []
    for running, new in zip(network.normalizers.values(), moments, strict=True):
        if running is network.return_moments:
            is_later = tf.cast(~is_outgrown(running.current, new), tf.float64)
            running.merge(new._replace(count=new.count * (1 - is_later)))
            new = new._replace(count=new.count * is_later)
        left.append(new)
    return tuple(left)


def merge_moments(network: Network, moments: tuple[Moments, ...]) -> None:
    """Merges moments into the normalisers. Replayed data have none: they counted when fresh."""
    for running, new in zip(network.normalizers.values(), moments, strict=bool(moments)):
        running.merge(new)
