"""SBX's side of `speed.py`, run in the peer's own environment.

Arguments: a JSON description of the work, and the thread count. It prints steps per second.
"""

import json
import os
import sys


def off_policy(work: dict, threads: int) -> float:
    # XLA sizes its thread pool by the cores that the process may use.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])
    import sb3
    import sbx

    return sb3.off_policy(work, sbx)


if __name__ == "__main__":
    print(off_policy(json.loads(sys.argv[1]), int(sys.argv[2])))
