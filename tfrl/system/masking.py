"""Keeps secrets in settings out of all that tfrl writes, prints or sends. docs/secrets.md has the
rules. Settings leave through `masked`, and messages through `without_secrets`.
"""

import functools
import json
import re
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import quote, unquote

MASK = "<masked>"

_PASSWORD = re.compile(
    r"(^|_)(\w*(pass_?word|passwd|pass_?phrase|pass_?code|secret|credential)s?|pwd|creds)(_|$)"
)
_KEY = re.compile(
    r"(^|_)((?!(mon|don|tur|hoc|joc|hot|whis|door)key)[a-z]*key|[a-z]*token"
    r"|auth|authorization|bearer|cookies?|jwt|webhook"
    r"|(api|access|account|app|auth|licen[cs]e|private|refresh|secret|session)_?(key|token)s?)(_|$)"
    r"|(^|_)(pass|pw|pat|sig|signature)$"
)
_SEVERAL_KEYS = re.compile(r"(^|_)(keys|tokens)$")
_ORDINARY = re.compile(
    # An entry of a dict or a table, a word of a vocabulary, or a thing in a world.
    r"(^|_)(obs|observation|action|reward|cost|info|state|goal|mask|image|pixel|label|column|dict"
    r"|sort|group|index|primary|foreign|public|door|bos|eos|pad|sep|unk|start|stop|end)"
    r"_(key|token)s?$"
    # Something about a key, rather than the key.
    r"|_(file|path|dir|folder|name|env|var|type|mode|method|url|column|field|count|length|size"
    r"|limit|colou?rs?|pos|positions?|locations?|reward|error)$"
)
_RANDOM_LOOKING = re.compile(r"(?=.*\d)\S{16,}")
_PLAIN_WORD = re.compile(r"[a-z_]{1,12}")
_LITERAL = re.compile(r"(?i)(true|false|null|none|\d{1,5}(\.\d+)?|\[[\d, .-]*\])\W*")
_SHORTEST_RECOGNISED = 6
"""Shorter text turns up in messages by chance, and smaller numbers are counts rather than keys."""

_CREDENTIALS = [
    re.compile(each)
    for each in (
        # A password may hold an unescaped / or @. A port is no password.
        r"://(?P<secret>[^\s:/?#\"']*:(?!\d+[/?#,])[^\s\"]*|[^\s/?#\"']+)@",
        r"(?:^|(?<=[\s\"'=]))[\w.-]+:(?!//)(?P<secret>[^\s\"']+)@[\w(\[]",
        r"\bjdbc:oracle:\w+:\w+/(?P<secret>[^\s\"']+)@",
        r"\b(?:Bearer|Authorization: *\w+) +(?P<secret>[\w.~+/=-]{6,})",
    )
]
_NAMED = re.compile(
    # name=value as in a query or a connection string, or name: value as in JSON or a header.
    r"(?:(?:^|(?<=[\s?&#;,({\"']))(?P<plain>[\w.-]+) *= *"
    r"|(?:^|(?<=[{,\"'])|(?<=, ))(?P<quoted>[\w.-]+)\\?[\"']? *: *)"
    r"(?=(?P<value>\"(?:\\.|[^\"\\])*\"(?!\w)|'[^']*'|\{[^}]*\}|\[[^\]]*\]|[^;\n\"'=]+(?=;)"
    r"|[\"']?[^\s&;\"'}]+))"
)

_known: set[str] = set()
"""The ways in which a message could spell a secret of this process's settings."""


def masked(value: Any) -> Any:
    """A copy of a setting's value, or of a dict of settings, with `MASK` for each secret."""
    return _replaced(value, lambda _: MASK)


def secrets_in(value: Any) -> list[str]:
    """What `masked` would hide."""
    found: list[str] = []

    def note(secret: str) -> str:
        found.append(secret)
        return MASK

    _replaced(value, note)
    return [each for each in found if each != MASK]


def is_masked(value: Any) -> bool:
    """Whether the value is a copy from which a secret was taken."""
    return MASK in repr(value)


def remember_secrets(arguments: Mapping[str, Any]) -> None:
    """Lets `without_secrets` know these settings' secrets where a message gives them no name."""
    # {"input_key": "reward"} must not take that word out of every message and path.
    surely = (v for k, v in arguments.items() if re.search("pass|pwd|secret|api|auth", k.lower()))
    words = {x for x in arguments.values() if isinstance(x, str) and _PLAIN_WORD.fullmatch(x)}
    words -= set(map(str, surely))
    for secret in set(secrets_in(arguments)) - words:
        # Of user:password or "Bearer token", a message may quote the last part alone.
        last = re.split("[: ]", secret, maxsplit=1)[-1]
        for part in (secret, last, unquote(last)):
            if len(part) >= _SHORTEST_RECOGNISED:
                _known.update((part, json.dumps(part)[1:-1], repr(part)[1:-1], quote(part, "")))


def without_secrets(message: str) -> str:
    """Masks a message or a traceback, in which other people's code may quote the settings."""
    for secret in sorted(_known, key=len, reverse=True):
        message = message.replace(secret, MASK)
    return _in_text(message, lambda _: MASK)


def _replaced(value: Any, hide: Callable[[str], str], name: str = "") -> Any:
    """name: that of the value, or of the nearest secret that it is a part of."""
    if isinstance(value, Mapping):
        if value.keys() == {"name", "value"}:  # As lists of variables and of headers are written.
            inner = _inner_name(name, str(value["name"]))
            return {k: _replaced(v, hide, inner if k == "value" else "") for k, v in value.items()}
        return {
            _replaced(key, hide): _replaced(item, hide, _inner_name(name, str(key)))
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        if set(map(type, value)) <= {int, float} and not _is_secret(name, 10**_SHORTEST_RECOGNISED):
            return value[:]  # A map or a table of numbers may be large.
        is_pair = len(value) == 2 and re.fullmatch(r"\w[\w-]*", str(value[0]))  # Name and value.
        if is_pair and _is_secret(str(value[0]), value[1]) and not _is_secret(name, MASK):
            return type(value)((value[0], hide(str(value[1]))))
        # In a list of a program's arguments, an option names the next item.
        options = [
            each if isinstance(each, str) and each[:2] == "--" else "" for each in ("", *value)
        ]
        items = [
            _replaced(item, hide, name if "=" in option else _inner_name(name, option) or name)
            for option, item in zip(options, value, strict=False)
        ]
        return items if isinstance(value, list) else tuple(items)
    if _is_secret(name, value):
        return hide(str(value))
    if isinstance(value, str) and (text := _in_text(value, hide)) != value:
        return text
    return value


def _inner_name(outer: str, inner: str) -> str:
    """All text within a secret is secret, unless it describes a world's key, as its colour does."""
    if outer in ("key", "token") and _ORDINARY.search(_words(f"{outer}_{inner}")):
        return inner
    is_within = _is_secret(outer, MASK) or _SEVERAL_KEYS.search(_words(outer))
    return outer if is_within and not _is_secret(inner, MASK) else inner


@functools.lru_cache(maxsize=1024)
def _words(name: str) -> str:
    """Spells apiKey, API-KEY and api_key2 alike."""
    return "_".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)).lower()


def _is_secret(name: str, value: Any) -> bool:
    if not name or isinstance(value, bool) or not isinstance(value, str | int) or value == "":
        return False
    words = _words(name)
    if "webhook" in words and str(value).startswith("http"):
        return True
    if _ORDINARY.search(words):
        may_be_key = words.endswith(("key", "token")) and not words.endswith("public_key")
        return may_be_key and bool(re.fullmatch(r"(?=(.*\d){4})\S{16,}", str(value)))
    if isinstance(value, int):
        is_long = len(str(value)) >= _SHORTEST_RECOGNISED
        is_key = is_long and words.endswith(("key", "token")) and _KEY.search(words)
        return bool(is_key or words.endswith(("password", "passwd", "passcode", "pwd", "secret")))
    if _PASSWORD.search(words) or _KEY.search(words):
        return True
    return bool(_SEVERAL_KEYS.search(words) and _RANDOM_LOOKING.fullmatch(value))


def _in_text(text: str, hide: Callable[[str], str]) -> str:
    """Replaces the credentials in URLs, connection strings, headers and quoted settings."""
    spans = [each.span("secret") for pattern in _CREDENTIALS for each in pattern.finditer(text)]
    for each in _NAMED.finditer(text):
        value, start = each["value"], each.start("value")
        bare = value.strip("\"'")
        name = each["plain"] or each["quoted"]
        if _is_secret(name, bare) and (not _LITERAL.fullmatch(value) or _is_secret(name, 0)):
            start += value.index(bare)
            spans.append((start, start + len(bare)))
    parts, done = [], 0
    for start, end in sorted(spans, key=lambda span: (span[0], -span[1])):
        if start >= done:
            parts += [text[done:start], hide(text[start:end])]
        done = max(done, end)
    return "".join([*parts, text[done:]])
