"""Names the environments that bend the contract, and surveys them."""

import tfrl
from tests.support.rig import spec_of
from tfrl.environment.contract import verdict
from tfrl.environment.contract.survey import Neighbours, survey

TEST = {"episode_count": 4, "redo": True, "show_episodes": "none"}


def env(name, **kwargs):
    return {"env_type": f"tests.support.envs.contract:{name}", "env_kwargs": kwargs}


def task(name, **kwargs):
    return {"env_type": f"tests.support.envs.tasks:{name}", "env_kwargs": kwargs}


def findings_of(name, **kwargs):
    return survey(spec_of(**env(name, **kwargs)), Neighbours.SAME_PROCESS)


def surveyed(**flags):
    spec = spec_of(**flags)
    return verdict.with_findings(spec, survey(spec, Neighbours.SAME_PROCESS))


def returns_of_test(folder, **settings):
    return [row["extrinsic_reward"] for row in tfrl.test(folder, TEST | settings).episodes]
