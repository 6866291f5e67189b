"""A test's settings as its files and the report hold them: masked, and still told apart."""

import hmac
import json
import secrets
from typing import Any

from tfrl.runs.config_file import read_stored
from tfrl.runs.folder import RunFolder
from tfrl.system.files import write_text
from tfrl.system.masking import masked, secrets_in

OTHER_SECRETS = "other_masked_values"
"""Marks settings whose masks stand for other values than the run's own."""


def shown_settings(folder: RunFolder, settings: dict[str, Any]) -> dict[str, Any]:
    """Masks the settings of a test of the run in `folder`. Masked ones stay as they are."""
    if not (used := secrets_in(settings)):
        return settings
    own = secrets_in(read_stored(folder).config.evaluated_environment.env_kwargs)
    return masked(settings) | ({} if sorted(used) == sorted(own) else {OTHER_SECRETS: True})


def identifying_settings(folder: RunFolder, settings: dict[str, Any]) -> dict[str, Any]:
    """As `shown_settings`, with a hash of other secrets, so that two tests are not taken for one.

    Its salt is private, since a password could be guessed from a plain hash. Hold the tests' lock.
    """
    shown = shown_settings(folder, settings)
    if shown.get(OTHER_SECRETS) is not True:
        return shown
    if not (salt := folder.test_salt).exists():
        write_text(salt, secrets.token_hex(), is_private=True)
    text = json.dumps(settings.get("env_kwargs"), sort_keys=True)
    return shown | {
        OTHER_SECRETS: hmac.digest(salt.read_bytes(), text.encode(), "sha256")[:6].hex()
    }
