"""A player in a process of its own, for evaluations that must survive their environment."""

from typing import Any

from tfrl.environment.player import Player
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.supervision import Supervision
from tfrl.processes import ChildProcess

_MIRRORED = ("observation", "mask", "step_count", "start")


class RemotePlayer:
    """Offers a `Player`'s methods, and the attributes in `_MIRRORED`."""

    def __init__(self, spec: EnvironmentSpec, render: bool, supervision: Supervision) -> None:
        self.name = ""
        self._supervision = supervision
        self._child = ChildProcess(_Host, spec, render)
        self._is_starting = True

    def __getattr__(self, method: str) -> Any:
        def call(*arguments: Any) -> Any:
            self._child.send("call", self.name, method, arguments)
            result, seen = self._supervision.answer_of(self._child, self.name, self._is_starting)
            vars(self).update(seen, _is_starting=False)
            return result

        return call

    def close(self) -> None:
        self._child.close()


class _Host:
    def __init__(self, spec: EnvironmentSpec, render: bool) -> None:
        self._player = Player(spec, "", render)

    def call(self, name: str, method: str, arguments: tuple[Any, ...]) -> tuple[Any, Any]:
        player = self._player
        player.name = name
        result = getattr(player, method)(*arguments)
        return result, {each: getattr(player, each, None) for each in _MIRRORED}

    def close(self) -> None:
        self._player.close()
