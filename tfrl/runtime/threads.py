"""Runs jobs side by side, so that one's failure stops them all."""

import threading
from collections.abc import Callable, Sequence


def run_together(jobs: Sequence[Callable[[], None]], stop: threading.Event) -> None:
    """Jobs must watch `stop`. The first runs on the calling thread; the first error is raised."""
    errors: list[BaseException] = []

    def guarded(job: Callable[[], None]) -> None:
        try:
            job()
        except BaseException as error:
            errors.append(error)
            stop.set()

    threads = [threading.Thread(target=guarded, args=(job,), daemon=True) for job in jobs[1:]]
    for thread in threads:
        thread.start()
    guarded(jobs[0])
    for thread in threads:
        thread.join()
    if errors:
        raise errors[0]
