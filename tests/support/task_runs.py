"""For tests of runs on the environments of `tests.support.envs.tasks`."""

from tfrl.runs.checkpoints import Checkpoints
from tfrl.runs.folder import RunFolder

TEST = {"episode_count": 2, "show_episodes": "none"}


def env(name, **kwargs):
    return {"env_type": f"tests.support.envs.tasks:{name}", "env_kwargs": kwargs}


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def best_score(folder):
    return Checkpoints(RunFolder(folder)).best().progress["best_score"]
