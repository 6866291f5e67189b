"""How one setting is declared, parsed and written."""

import contextlib
import dataclasses
import decimal
import functools
import json
import math
import os
import types
import typing
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tfrl.errors import UserError, suggestion

BYTE_ORDER_MARK = "\ufeff"
PRESET_FOLDER = Path(__file__).parent / "presets"


@dataclasses.dataclass(frozen=True)
class Bounds:
    low: float = -math.inf
    high: float = math.inf
    excludes_low: bool = False

    def __contains__(self, number: float) -> bool:
        return self.low <= number <= self.high and not (self.excludes_low and number == self.low)

    def __str__(self) -> str:
        lower = f"{'above' if self.excludes_low else 'at least'} {self.low}"
        return lower if self.high == math.inf else f"{lower} and at most {self.high}"


POSITIVE = Bounds(0, excludes_low=True)
NOT_NEGATIVE = Bounds(0)
FRACTION = Bounds(0, 1)


def setting(
    default: Any,
    description: str,
    bounds: Bounds | None = None,
    *,
    choices: tuple[str, ...] = (),
    alias: str | None = None,
) -> Any:
    """A dataclass field that is also a flag. A default of None reads 'auto'."""
    metadata = {"description": description, "bounds": bounds, "choices": choices, "alias": alias}
    if isinstance(default, dict):
        return dataclasses.field(default_factory=default.copy, metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


@dataclasses.dataclass(frozen=True)
class Setting:
    name: str
    section: str
    topic: str
    kind: Any
    allows_auto: bool
    default: Any
    description: str
    bounds: Bounds | None
    choices: tuple[str, ...]
    alias: str | None

    def is_auto(self, value: Any) -> bool:
        return self.allows_auto and (value is None or str(value).strip().lower() == "auto")

    def parse(self, value: Any) -> Any:
        """Takes a flag's text, or a value from a preset or a stored config."""
        if self.is_auto(value):
            return None
        try:
            if typing.get_origin(self.kind) is tuple:
                items = value if isinstance(value, list | tuple) else str(value).split(",")
                item_kind = typing.get_args(self.kind)[0]
                items = [item.strip() if isinstance(item, str) else item for item in items]
                return tuple(self._scalar(item_kind, item) for item in items if item != "")
            if typing.get_origin(self.kind) is dict:
                return _json_object(value)
            return self._scalar(self.kind, value)
        except ValueError as error:
            shown = " ".join(format_value(value).splitlines())
            raise UserError(f"--{self.name}={shown}: {error}") from None

    def _scalar(self, kind: type, value: Any) -> Any:
        if kind is bool:
            return _boolean(value)
        if kind is str:
            return (
                self._choice(str(value).strip()) if self.choices else _text(self.name, str(value))
            )
        number = _number(kind, value)
        if self.bounds and number not in self.bounds:
            raise ValueError(f"it must be {self.bounds}.")
        return number

    def _choice(self, text: str) -> str:
        if text.lower() not in self.choices:
            raise ValueError(
                f"choose from {', '.join(self.choices)}.{suggestion(text, self.choices)}"
            )
        return text.lower()


def _text(name: str, text: str) -> str:
    """Gives tfrl's own names one spelling, so that configs compare equal. Paths and the names of
    users' code keep their case.
    """
    word = text.strip().lower()
    match name:
        case "device" | "checkpoint" | "ray_address":
            return word
        case "optimizer" | "network_configuration" | "auxiliary_tasks" if ":" not in word:
            return word
        case "extrinsic_reward_manipulator" if ":" not in word or word.startswith("scale:"):
            return word
        case "preset" if word in ("auto", "none", *(p.stem for p in PRESET_FOLDER.glob("*.toml"))):
            return word
        case "repeat_filler":
            return text.removeprefix(BYTE_ORDER_MARK).strip()
    return text


def _boolean(value: Any) -> bool:
    text = str(value).strip().lower()
    if text not in ("true", "t", "yes", "1", "false", "f", "no", "0"):
        raise ValueError("it must be true or false.")
    return text in ("true", "t", "yes", "1")


def whole_number(text: str) -> int | None:
    """Reads 1000000, 1_000_000 and 1e6 alike, and gives None for what is no whole number."""
    try:
        if not math.isfinite(float(text)):
            return None
        number = decimal.Decimal(text)  # A float would round a seed above 2**53.
    except (ValueError, decimal.InvalidOperation):
        return None
    return int(number) if number == number.to_integral_value() else None


def _number(kind: type, value: Any) -> float:
    number: float | None = None
    if kind is int:
        number = whole_number(str(value))
    else:
        with contextlib.suppress(ValueError):
            number = float(str(value))
    if number is None or not math.isfinite(number):
        raise ValueError(f"it must be a {'whole' if kind is int else 'finite'} number.")
    return number


def _json_object(value: Any) -> dict[str, Any]:
    try:
        # Through text, so that the run sees what config.json will hold.
        text = value if isinstance(value, str) else json.dumps(value, default=_plain)
        parsed = json.loads(text.removeprefix(BYTE_ORDER_MARK).strip() or "{}")
    except json.JSONDecodeError:
        parsed = None
    if not isinstance(parsed, dict):
        raise ValueError("""it must be a JSON object with double quotes, such as '{"size": 8}'.""")
    return parsed


def _plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise ValueError(f"JSON cannot hold a {type(value).__name__}. Pass it through a factory.")


def user_path(text: str | os.PathLike[str]) -> Path:
    """Expands ~ as a shell does. `Path.expanduser` raises on a name such as '~runs'."""
    return Path(os.path.expanduser(text))


def format_value(value: Any) -> str:
    """A value as one would type it after `--flag=`."""
    if value is None:
        return "auto"
    if isinstance(value, bool | dict):
        return json.dumps(value, ensure_ascii=False, default=repr)
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    return str(value)


@functools.cache
def settings_of(config_type: type) -> dict[str, Setting]:
    """The settings of a config made of sections, by flag name."""
    found = {}
    for section, section_type in typing.get_type_hints(config_type).items():
        defaults = section_type()
        topic = section_type.__doc__.splitlines()[0].rstrip(".")
        for field in filter(lambda each: each.metadata, dataclasses.fields(section_type)):
            allows_auto = isinstance(field.type, types.UnionType)
            kind = typing.get_args(field.type)[0] if allows_auto else field.type
            default = getattr(defaults, field.name)
            found[field.name] = Setting(
                field.name, section, topic, kind, allows_auto, default, **field.metadata
            )
    return found


def parse_values(config_type: type, values: Mapping[str, Any]) -> dict[str, Any]:
    """Checks values given by name or alias, and returns them typed and by name."""
    settings = settings_of(config_type)
    by_any_name = settings | {each.alias: each for each in settings.values() if each.alias}
    parsed = {}
    for name, value in values.items():
        if name not in by_any_name:
            raise UserError(f"Unknown setting '{name}'.{suggestion(name, by_any_name)}")
        parsed[by_any_name[name].name] = by_any_name[name].parse(value)
    return parsed


ConfigT = typing.TypeVar("ConfigT")


def build_config(config_type: type[ConfigT], values: Mapping[str, Any]) -> ConfigT:
    """A config with the defaults, except for these values."""
    plain_type: type = config_type
    settings = settings_of(plain_type)
    parsed = parse_values(config_type, values)
    sections = {
        section: section_type(**{k: v for k, v in parsed.items() if settings[k].section == section})
        for section, section_type in typing.get_type_hints(config_type).items()
    }
    return config_type(**sections)


def flatten_config(config: Any, without: tuple[str, ...] = ()) -> dict[str, Any]:
    """without: sections to leave out."""
    config_type: type = type(config)
    return {
        name: getattr(getattr(config, each.section), name)
        for name, each in settings_of(config_type).items()
        if each.section not in without
    }
