"""What tfrl expects of an environment, and the checks that training, tests and `check` share.

On every step: `values` and `action_space`. Once at the start: `survey`, whose findings `verdict`
turns into refusals and warnings. `generators` makes random draws repeat.
"""
