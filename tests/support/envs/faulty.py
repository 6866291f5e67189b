"""Environments that crash, hang, slip or do not repeat. No TensorFlow: subprocesses import this."""

import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np

from tests.support.envs.basic import Base, Corridor


class Unseeded(Corridor):
    def begin(self, options):
        self.position = os.urandom(1)[0] % 4

    def observe(self):
        return super().observe() + np.float32([0, os.urandom(1)[0] / 256])


class DriftsLater(Corridor):
    """Repeats itself for as long as the start-up probe looks, and then no more."""

    def observe(self):
        return super().observe() + np.float32([0, os.urandom(1)[0] / 256 * (self.t > 60)])


class BrokenRenderer(Corridor):
    def render(self):
        raise ImportError("no display")


class CrashingRenderer(Corridor):
    def render(self):
        os._exit(3)


class HangingRenderer(Corridor):
    def render(self):
        time.sleep(3600)


class Faulty(Base):
    """Goes wrong at its `at`-th step."""

    def __init__(self, fault, at=3):
        self.fault, self.at, self.total = fault, at, 0

    def is_due(self, fault):
        return self.fault == fault and self.total >= self.at

    def observe(self):
        wrong = {"observation": [np.nan], "shape": [0, 0], "outside": [5000]}
        return np.array(
            wrong[self.fault] if self.fault in wrong and self.total >= self.at else [0], np.float32
        )

    def act(self, action):
        self.total += 1
        if self.is_due("raise"):
            raise RuntimeError("the simulator broke")
        if self.is_due("fork and exit") and not os.fork():
            time.sleep(60)
        if self.is_due("exit") or self.is_due("fork and exit"):
            os._exit(7)
        if self.is_due("hang"):
            time.sleep(3600)
        if self.is_due("native hang"):
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            time.sleep(3600)
        return np.inf if self.is_due("reward") else 1.0, False


class Unlucky(Faulty):
    """Goes wrong only in the run of seed 2."""

    def reset(self, *, seed=None, options=None):
        self.at = 3 if seed >> 32 == 2 else np.inf
        return super().reset(seed=seed)


class WithSimulator(Faulty):
    """Starts a process that it never ends, and notes its number."""

    def __init__(self, fault, at, notes):
        super().__init__(fault, at)
        self.notes = notes

    def act(self, action):
        if self.total + 1 == self.at:
            simulator = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
            with open(self.notes, "a") as file:
                print(os.getpid(), simulator.pid, file=file)
        return super().act(action)


class HangsOffMain(Base):
    def act(self, action):
        if threading.current_thread() is not threading.main_thread() and self.np_random_seed & 8:
            time.sleep(3600)
        return 1.0, False


class OldStyle(Base):
    def step(self, action):
        return self.observe(), 0.0, False, {}


class Sloppy(Base):
    """Common slips, at the third step."""

    def __init__(self, slip):
        self.slip = slip

    def info(self):
        slips = {"no info": None, "late mask": {"action_mask": [1, 0]}}
        return slips.get(self.slip, {}) if self.t == 3 else {}

    def act(self, action):
        return sys.exit() if self.slip == "sys.exit" and self.t == 3 else (1.0, False)

    def get_statistics(self):
        return None if self.slip == "no statistics" else {}
