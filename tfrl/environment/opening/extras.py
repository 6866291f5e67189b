"""Environment families that need an optional install."""

import ctypes.util
import functools
import importlib
import importlib.util
import os
import re
import sys
from dataclasses import dataclass
from typing import Any

from tfrl.system.errors import UserError
from tfrl.system.installing import install_command


@dataclass(frozen=True)
class Family:
    """Environments whose ids match the pattern `ids`, and the modules and extra that they need."""

    extra: str
    ids: str
    modules: tuple[str, ...]


ATARI = Family("atari", r"ALE/|\w+NoFrameskip-v\d", ("ale_py", "cv2"))
_FAMILIES = (
    ATARI,
    Family("minigrid", r"MiniGrid-|BabyAI-", ("minigrid",)),
    Family(
        "robotics",
        r"(Point|Ant)Maze_|Fetch[A-Z]|Hand[A-Z]|AdroitHand|FrankaKitchen",
        ("gymnasium_robotics",),
    ),
    Family("box2d", r"LunarLander|BipedalWalker|CarRacing", ("Box2D",)),
    Family(
        "mujoco",
        r"(Ant|HalfCheetah|Hopper|Humanoid(Standup)?|Inverted(Double)?Pendulum|Pusher|Reacher"
        r"|Swimmer|Walker2d)-v",
        ("mujoco",),
    ),
)


def family_of(env_id: str) -> Family | None:
    return next((family for family in _FAMILIES if re.match(family.ids, env_id)), None)


def import_family(env_id: str, family: Family | None = None) -> None:
    """Imports the packages that this id needs, which also registers its family's ids."""
    if not (family := family or family_of(env_id)):
        return
    if family.extra in ("mujoco", "robotics"):
        _render_in_software_without_a_display()
    modules = [import_extra(module, family.extra, env_id) for module in family.modules]
    if family is ATARI:
        modules[0].ALEInterface.setLoggerMode(modules[0].LoggerMode.Error)


@functools.cache
def _render_in_software_without_a_display() -> None:
    has_display = sys.platform == "darwin" or {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys()
    if not has_display and ctypes.util.find_library("OSMesa"):
        os.environ.setdefault("MUJOCO_GL", "osmesa")


def import_extra(module: str, extra: str, user: str) -> Any:
    """Imports an optional module, or says which extra to install. user: what needs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise _missing(extra, user, str(error)) from None


def require_extra(module: str, extra: str, user: str) -> None:
    """As `import_extra`, without the time that the import takes."""
    if importlib.util.find_spec(module) is None:
        raise _missing(extra, user, f"No module named '{module}'")


def _missing(extra: str, user: str, cause: str) -> UserError:
    return UserError(f"{user} needs the {extra} extra ({cause}). Run: {install_command(extra)}")
