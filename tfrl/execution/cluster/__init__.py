"""Workers, the replay store and tests on Ray. Only --ray_address imports this package."""
