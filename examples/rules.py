r"""A hand-written rule for the inventory example, to use as a baseline or as a teacher.

tfrl train --env_type=examples/inventory.py:Inventory --max_timestep=200000 \
    --baselines=random,examples/rules.py:order_up_to --demonstrations=examples/rules.py:order_up_to
"""

import numpy as np

CRATE = 3
REORDER_POINT, ORDER_UP_TO = np.array([4, 3, 1]), np.array([10, 8, 5])


def order_up_to(observation, mask, generator):
    """The textbook (s, S) rule: once a stock is down to s, refill it to about S."""
    stock = observation["stock"]
    crates = np.round((ORDER_UP_TO - stock) / CRATE) * (stock <= REORDER_POINT)
    most_that_fit = mask.sum(axis=1) - 1
    return np.minimum(crates, most_that_fit).astype(int)
