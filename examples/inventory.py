"""A shop that restocks three products from one small warehouse: Dict observations and masks.

tfrl train --env_type=examples/inventory.py:Inventory --max_timestep=200000
"""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

PRODUCTS = ("bread", "milk", "eggs")
WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
MARGIN = np.array([1.0, 0.8, 1.5])
USUAL_DEMAND = np.array([3.0, 2.0, 1.0])
SHELF, CRATE, DAYS = 12, 3, 28
DELIVERY_FEE, HOLDING_COST = 1.0, 0.15


class Inventory(gym.Env):
    """Each day, order 0 to 3 crates of each product. Demand doubles at the weekend."""

    def __init__(self):
        self.observation_space = spaces.Dict(
            {"stock": spaces.Box(0, SHELF, (len(PRODUCTS),)), "weekday": spaces.Discrete(7)}
        )
        self.action_space = spaces.MultiDiscrete([4] * len(PRODUCTS))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stock = np.zeros(len(PRODUCTS))
        self.day = self.demanded = self.sold = 0
        return self.observe(), {}

    def step(self, action):
        self.stock += CRATE * action
        if self.stock.max() > SHELF:
            raise ValueError("The order does not fit on the shelf.")
        demand = self.np_random.poisson(USUAL_DEMAND * (2 if self.day % 7 >= 5 else 1))
        sales = np.minimum(demand, self.stock)
        self.stock -= sales
        self.day += 1
        self.demanded += demand.sum()
        self.sold += sales.sum()
        costs = DELIVERY_FEE * np.count_nonzero(action) + HOLDING_COST * self.stock.sum()
        # The shop does not close after four weeks, so this is a truncation and not a termination.
        return self.observe(), MARGIN @ sales - costs, False, self.day == DAYS, {}

    def observe(self):
        return {"stock": self.stock.astype(np.float32), "weekday": self.day % 7}

    def action_masks(self):
        """For each product, the orders that fit on its shelf."""
        return self.stock[:, None] + CRATE * np.arange(4) <= SHELF

    def get_observation_names(self):
        return {"stock": [f"{name} in stock" for name in PRODUCTS], "weekday": WEEKDAYS}

    def get_action_names(self):
        return [f"crates of {name}" for name in PRODUCTS]

    def get_statistics(self):
        return {"demand_met": self.sold / max(self.demanded, 1)}

    def get_screen(self):
        shelves = [
            f"{name:6}{'#' * int(count):.<{SHELF}}"
            for name, count in zip(PRODUCTS, self.stock, strict=True)
        ]
        return {"ASCII": "\n".join([f"day {self.day}", "", *shelves])}
