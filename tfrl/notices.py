"""Messages for the user. The command line decides where they appear."""

import logging

log = logging.getLogger("tfrl")


class OnceEach:
    """Warns of each topic once, however often the trouble recurs."""

    def __init__(self) -> None:
        self._topics: set[str] = set()

    def warn(self, topic: str, message: str) -> None:
        if topic not in self._topics:
            self._topics.add(topic)
            log.warning(message)
