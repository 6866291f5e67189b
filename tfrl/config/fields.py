"""How one setting is declared, parsed and written. Flags and `--help` are made from these."""

import contextlib
import dataclasses
import decimal
import enum
import functools
import json
import math
import os
import types
import typing
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

from tfrl.config.other_names import flag_suggestion
from tfrl.system.errors import UserError, suggestion
from tfrl.system.imports import ClassReference
from tfrl.system.masking import MASK, is_masked, masked, remember_secrets

BYTE_ORDER_MARK = "\ufeff"
PRESET_FOLDER = Path(__file__).parent / "presets"


@dataclasses.dataclass(frozen=True)
class Bounds:
    """The range of numbers that a flag accepts."""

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


class Trait(enum.Flag):
    """Properties of a flag. A section's `traits` apply to all of its flags."""

    NONE = 0
    FIXED = enum.auto()
    """It cannot change on resuming."""
    FIXED_BY_REPLAY = enum.auto()
    """It decides what a stored step means, so it cannot change while a run has a replay store."""
    MACHINE_SPECIFIC = enum.auto()
    """It describes the machine, so it may change without --resume and is never inherited."""
    SHAPES_LOOP_STATE = enum.auto()
    """If it changes on resuming, running episodes and buffered steps are discarded."""
    SHAPES_EPISODES = enum.auto()
    SHAPES_SCORE = enum.auto()
    """These two: a resume may change it, and then gets other episodes, or other validations."""
    INHERITED = enum.auto()
    """The weights depend on it, so --initialize_from copies it."""
    TASK_SPECIFIC = enum.auto()
    """It describes the task, so --initialize_from copies it if the environment is the same."""
    NOT_INHERITED = enum.auto()
    """--initialize_from never copies it."""
    NOT_STORED = enum.auto()
    NOT_IN_PRESETS = enum.auto()
    NOT_COMPARED = enum.auto()
    """Runs that differ only in it are compared as having the same settings."""
    SIZE = enum.auto()
    """It affects memory use, so the memory check may name it as a cause."""
    ON_POLICY = enum.auto()
    """An off-policy algorithm ignores it."""
    ENVIRONMENT_CODE = enum.auto()
    POLICY_CODE = enum.auto()
    TRAINING_CODE = enum.auto()
    """These three: it may name user code that the environment, the policy or training runs."""
    TAKES_CLASSES = enum.auto()
    """From Python, a class may stand in for its name."""
    TAKES_RULES = enum.auto()
    """It may also name a file or folder. From Python, any callable may stand in for a name."""

    CODE = ENVIRONMENT_CODE | POLICY_CODE | TRAINING_CODE
    SHAPES_NETWORK = FIXED | INHERITED


def lower_case(text: str) -> str:
    return text.strip().lower()


def name_or_code(text: str) -> str:
    """Lower-cases a built-in name, but keeps the case of a reference to a user's code."""
    return text if ":" in text or text.endswith(".py") else lower_case(text)


def setting(default: Any, description: str, bounds: Bounds | None = None, **rules: Any) -> Any:
    """A dataclass field that is also a flag. rules: further fields of its `Setting`."""
    metadata = {Setting: Setting(default, description, bounds, **rules)}
    if isinstance(default, dict):
        return dataclasses.field(default_factory=default.copy, metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


def shared(section: Any, name: str, **changes: Any) -> Any:
    """A field for a flag that another section declares. changes: other fields of its `Setting`."""
    declared = section.__dataclass_fields__[name].metadata[Setting]
    return setting(**vars(declared) | changes)


@dataclasses.dataclass(frozen=True)
class Setting:
    """One flag. A default of None reads 'auto'."""

    default: Any
    description: str
    bounds: Bounds | None
    choices: tuple[str, ...] = ()
    alias: str | None = None
    traits: Trait = Trait.NONE
    needs: str | None = None
    """The flag, or `flag=value`, without which it does nothing. By default, its section's."""
    implies: str | None = None
    """A boolean flag that giving this one turns on, unless that is given beside it."""
    normalize: Callable[[str], str] = str
    """Gives text one spelling, so that configs compare equal. It may raise ValueError."""

    # `settings_of` fills these in.
    name: str = ""
    section: str = ""
    topic: str = ""
    kind: Any = None
    allows_auto: bool = False

    def is_auto(self, value: Any) -> bool:
        return self.allows_auto and (value is None or str(value).strip().lower() == "auto")

    def parse(self, value: Any) -> Any:
        """Converts and checks a flag's text, or a value from a preset or a stored config."""
        if self.is_auto(value):
            return None
        try:
            if typing.get_origin(self.kind) is tuple:
                item_kind = typing.get_args(self.kind)[0]
                return tuple(self._scalar(item_kind, item) for item in self._items(value))
            if typing.get_origin(self.kind) is dict:
                return _json_object(value)
            return self._scalar(self.kind, value)
        except ValueError as error:
            shown = " ".join(format_value(value).splitlines())
            raise UserError(f"--{self.name}={shown}: {error}") from None

    def _items(self, value: Any) -> list[Any]:
        if isinstance(value, ClassReference) or self._is_object(value):
            return [value]
        items = value if isinstance(value, list | tuple) else str(value).split(",")
        stripped = (item.strip() if type(item) is str else item for item in items)
        return [item for item in stripped if item != ""]

    def _is_object(self, value: Any) -> bool:
        if Trait.TAKES_RULES in self.traits:
            return not isinstance(value, str | list | tuple | os.PathLike | None)
        return Trait.TAKES_CLASSES in self.traits and not isinstance(value, str | list | tuple)

    def _scalar(self, kind: type, value: Any) -> Any:
        if isinstance(value, ClassReference):
            return value
        if self._is_object(value):
            is_rule = callable(value) or hasattr(value, "act")
            if not (is_rule if Trait.TAKES_RULES in self.traits else isinstance(value, type)):
                raise ValueError(f"give a name or a class, not a {type(value).__name__} object.")
            return ClassReference.of(value)
        if kind is bool:
            return _boolean(value)
        if kind is str:
            return self._choice(str(value).strip()) if self.choices else self.normalize(str(value))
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


def _boolean(value: Any) -> bool:
    text = str(value).strip().lower()
    if text not in ("true", "t", "yes", "1", "false", "f", "no", "0"):
        raise ValueError("it must be true or false.")
    return text in ("true", "t", "yes", "1")


def whole_number(text: str) -> int | None:
    """Parses 1000000, 1_000_000 or 1e6. Returns None for anything but a whole number."""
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
    remember_secrets(parsed)
    return parsed


def _plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise ValueError(f"JSON cannot hold a {type(value).__name__}. Pass it through a factory.")


def format_value(value: Any) -> str:
    """A value as one would type it after `--flag=`, but with its secrets masked."""
    value = masked(value)
    if value is None:
        return "auto"
    if isinstance(value, bool | dict):
        return json.dumps(value, ensure_ascii=False, default=repr)
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    return str(value)


def format_change(name: str, new: Any, old: Any) -> str:
    """A flag's new value beside its old one, for a message."""
    now, before = format_value(new), format_value(old)
    return f"--{name}={now} ({'with another secret' if now == before else f'was {before}'})"


def check_not_masked(values: Mapping[str, Any]) -> None:
    """Refuses settings that were copied from a preset, a page or a message with their masks."""
    for name, value in values.items():
        if is_masked(value):
            raise UserError(
                f"--{name}={format_value(value)} lacks a secret, which tfrl does not write out. "
                f"Give --{name} with the real value in place of {MASK}."
            )


@functools.cache
def _sections(config_type: type) -> dict[str, Any]:
    """The type of each section. Empty for a config that declares its few flags itself."""
    hints = typing.get_type_hints(config_type)
    return hints if all(map(dataclasses.is_dataclass, hints.values())) else {}


@functools.cache
def settings_of(config_type: type) -> dict[str, Setting]:
    """The settings of a config, by flag name."""
    found = {}
    for section, section_type in (_sections(config_type) or {"": config_type}).items():
        hints = typing.get_type_hints(section_type)
        topic = section_type.__doc__.splitlines()[0].rstrip(".")
        for field in filter(lambda each: each.metadata, dataclasses.fields(section_type)):
            allows_auto = isinstance(hint := hints[field.name], types.UnionType)
            declared = field.metadata[Setting]
            found[field.name] = dataclasses.replace(
                declared,
                name=field.name,
                section=section,
                topic=topic,
                kind=typing.get_args(hint)[0] if allows_auto else hint,
                allows_auto=allows_auto,
                traits=declared.traits | getattr(section_type, "traits", Trait.NONE),
                needs=declared.needs or getattr(section_type, "needs", None),
            )
    return found


def flags_with(config_type: type, traits: Trait) -> list[str]:
    """The names of the flags that have any of these traits."""
    return [name for name, each in settings_of(config_type).items() if each.traits & traits]


def parse_values(config_type: type, values: Mapping[str, Any]) -> dict[str, Any]:
    """Checks values given by name or alias, and returns them typed and by name."""
    settings = settings_of(config_type)
    by_any_name = settings | {each.alias: each for each in settings.values() if each.alias}
    parsed = {}
    for name, value in values.items():
        if name not in by_any_name:
            raise UserError(f"Unknown setting '{name}'.{flag_suggestion(name, by_any_name)}")
        parsed[by_any_name[name].name] = by_any_name[name].parse(value)
    return parsed


def with_implied(config_type: type, values: Mapping[str, Any]) -> dict[str, Any]:
    """The values by name, with the flags that they turn on."""
    implied = (settings_of(config_type)[name].implies for name in values)
    return dict.fromkeys(filter(None, implied), True) | dict(values)


ConfigT = typing.TypeVar("ConfigT")


def build_config(config_type: type[ConfigT], values: Mapping[str, Any]) -> ConfigT:
    """A config with the defaults, except for these values."""
    plain_type: type = config_type
    settings = settings_of(plain_type)
    parsed = parse_values(config_type, values)
    check_not_masked(parsed)
    sections = {
        section: section_type(**{k: v for k, v in parsed.items() if settings[k].section == section})
        for section, section_type in _sections(plain_type).items()
    }
    return config_type(**(sections or parsed))


def flatten_config(config: Any, without: Trait = Trait.NONE) -> dict[str, Any]:
    """The values by flag name, except for flags with any of the traits in `without`."""
    config_type: type = type(config)
    return {
        name: getattr(getattr(config, each.section), name)
        for name, each in settings_of(config_type).items()
        if not each.traits & without
    }


def check_name(flag: str, name: str, known: Collection[str]) -> None:
    """Refuses a flag's value unless it is one of the known names or refers to a user's class."""
    if ":" not in name and name not in known:
        raise UserError(
            f"--{flag}={name}: choose from {', '.join(known)}, or give module:Class."
            + suggestion(name, known)
        )
