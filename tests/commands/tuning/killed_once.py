"""An environment that kills a trial's process."""

import os
import signal
from pathlib import Path

from tests.support.envs.basic import Counter
from tfrl.runs.search_file import is_search, read_search


class KilledOnce(Counter):
    """Kills its process once a search has recorded a checkpoint, and leaves its pid in a file."""

    def __init__(self, folder):
        super().__init__()
        self.search, self.mark = Path(folder, "search"), Path(folder, "killed")

    def step(self, action):
        is_due = is_search(self.search) and not self.mark.exists()
        if is_due and any(each.step for each in read_search(self.search).trials):
            self.mark.write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGKILL)
        return super().step(action)
