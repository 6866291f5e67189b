"""Stops a run at a chosen place, as a signal or a kill would."""

import signal


class Killed(BaseException):
    """Nothing is saved on its way out."""


def after(monkeypatch, owner, method, calls, event):
    """Calls `event` with the object, after the method's n-th call."""
    original, count = getattr(owner, method), iter(range(1, 10**6))

    def counted(self, *arguments, **named):
        result = original(self, *arguments, **named)
        if next(count) == calls:
            event(self)
        return result

    monkeypatch.setattr(owner, method, counted)


def kill(_):
    raise Killed


def interrupt(_):
    signal.raise_signal(signal.SIGTERM)
