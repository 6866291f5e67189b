"""An empty `info` that notes what is read from it, since replay does not keep the real one."""

from collections.abc import Iterable
from typing import Any


class InfoProbe(dict[Any, Any]):
    def __init__(self) -> None:
        super().__init__()
        self.keys_read: set[Any] = set()

    def __bool__(self) -> bool:
        return True  # So that `info or {}` still reads from it.

    def __missing__(self, key: Any) -> Any:
        self.keys_read.add(key)
        raise KeyError(key)

    def __contains__(self, key: Any) -> bool:
        self.keys_read.add(key)
        return False

    def get(self, key: Any, default: Any = None) -> Any:
        self.keys_read.add(key)
        return default


def reads_info(keys: Iterable[Any]) -> str:
    names = ", ".join(sorted(f"info[{key!r}]" for key in keys))
    return (
        f"The environment's compute_reward() or compute_terminated() reads {names}, which replay "
        "does not keep, so --hindsight would learn from wrong rewards. Put what it needs into "
        "'achieved_goal', or drop --hindsight."
    )
