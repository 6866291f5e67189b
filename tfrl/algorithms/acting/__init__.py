"""An agent's compiled functions for acting, which training, tests and export share."""
