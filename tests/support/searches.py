"""Small searches, and slots that make up their runs' results."""

import threading

from tests.support.rig import QUICK
from tfrl.commands.tuning.plan import plan_search
from tfrl.commands.tuning.scheduler import Scheduler
from tfrl.commands.tuning.slot import News, Outcome
from tfrl.runs.search_file import write_search

RATES = "learning_rate = { low = 1e-4, high = 1e-1, log = true }\n"
"""A space that holds the untuned settings, so that a search of one trial has one rerun."""
SPACE = RATES + "gamma = [0.5, 0.9]\n"
SMALL_SEARCH = QUICK | {"env_type": "tests.support.envs.basic:Bandit", "max_timestep": 32}
SMALL_SEARCH |= {"save_interval_step": 16, "episode_count": 4}
SMALL_SEARCH |= {"finalist_count": 1, "rerun_seed_count": 1}
USUAL_RATE = 3e-4


def space_file(folder, text=SPACE):
    (folder / "space.toml").write_text(text)
    return str(folder / "space.toml")


class MadeUpSlot:
    """Runs no training. A run scores `score(flags, is_rerun)` at each of ten checkpoints."""

    def __init__(self, score):
        self.score = score

    def start(self, job):
        self.job, self.step, self.is_stopped = job, 0, False

    def poll(self):
        score = self.score(self.job.flags, self.job.test_flags is not None)
        if self.is_stopped or self.step == 1000:
            return News([], Outcome("complete", test={"extrinsic_reward": score}))
        self.step += 100
        return News([(self.step, score)], None)

    def stop(self):
        self.is_stopped = True


class ScriptedSlot(MadeUpSlot):
    """Runs validate by their learning rate. outcome(job, step): how one ends there, if it does."""

    def __init__(self, outcome):
        super().__init__(lambda flags, is_rerun: flags.get("learning_rate", USUAL_RATE))
        self.outcome = outcome

    def poll(self):
        outcome = self.outcome(self.job, self.step)
        return News([], outcome) if outcome else super().poll()

    def close(self):
        pass


class NoWaiting(threading.Event):
    def wait(self, timeout=None):
        return False


def made_up_search(folder, score=lambda flags, is_rerun: flags["learning_rate"], **flags):
    flags |= {
        "env_type": "tests.support.envs.basic:Bandit",
        "max_timestep": 1000,
        "save_interval_step": 100,
    }
    plan = plan_search(flags | {"log_dir": folder / "search", "search_space": space_file(folder)})
    Scheduler(plan, [MadeUpSlot(score), MadeUpSlot(score)], lambda run: None).run(NoWaiting())
    return plan.search


def scripted_search(folder, outcome=lambda job, step: None, **flags):
    given = {
        "env_type": "tests.support.envs.basic:Bandit",
        "max_timestep": 1000,
        "save_interval_step": 100,
    }
    given |= {"log_dir": folder / "search", "search_space": space_file(folder), "trial_count": 4}
    plan = plan_search(given | {"parallel_trials": 1, "pruning": False} | flags)
    Scheduler(plan, [ScriptedSlot(outcome)], lambda run: None).run(NoWaiting())
    plan.folder.mkdir(exist_ok=True)
    write_search(plan.folder, plan.search)
    return plan.search
