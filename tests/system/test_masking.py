"""Which values count as secrets, in settings and in messages."""

import json

import pytest

from tfrl.config.commands import TestConfig as FlagsOfTest
from tfrl.config.fields import build_config, flatten_config, format_change, parse_values
from tfrl.runs.settings.schema import TrainConfig
from tfrl.system.errors import EnvironmentFailure, UserError, one_line
from tfrl.system.masking import MASK, masked, secrets_in, without_secrets

pytestmark = pytest.mark.quick
KEY = "zq7Xw41Lmn0pRt55vv"


@pytest.mark.parametrize(
    "settings",
    [
        *(
            {name: KEY}
            for name in (
                *("key", "api_key", "apiKey", "APIKEY", "X-Api-Key", "api_key_2", "openai_key"),
                *("token", "HF_TOKEN", "bottoken", "openaikey", "accessToken"),
                *("secret", "client_secret", "clientsecret"),
                *("password", "dbpassword", "db_pass", "PWD", "aws_access_key_id", "Authorization"),
            )
        ),
        {"broker": {"accounts": [{"Password": KEY}]}},
        {"credentials": {"user": "ann", "value": KEY}},
        {"auth": ["ann", KEY]},
        {"api_keys": [KEY]},
        {"passWord": KEY},
        {"params": [["api_key", KEY]]},
        {"variables": [{"name": "API_KEY", "value": KEY}]},
        {"webhook_url": f"https://example.org/hooks/{KEY}"},
        {"tokens": {"exchange": KEY}},
        {"arguments": ["--token", KEY]},
        {"arguments": f"serve --api-key={KEY}"},
        {"headers": [f"X-Api-Key: {KEY}"]},
        {"headers": {"X-Custom": f"Bearer {KEY}"}},
        {"options": json.dumps({"token": KEY})},
        {"feeds": {f"https://ann:{KEY}@example.org": 1}},
        *(
            {"source": text}
            for text in (
                f"postgresql://ann:{KEY}@db:5432/shop",
                f"redis://:{KEY}@cache",
                f"amqp://ann:a/b@{KEY}@queue/",
                f"https://{KEY}@example.org/repo.git",
                f"https://example.org/prices?day=1&apikey={KEY}&format=csv",
                f"https://example.org/blob?sv=2024&sig={KEY}",
                f"Server=db;Uid=ann;Pwd=two {KEY};Database=shop",
                f"AccountName=shop;AccountKey={KEY}==",
                f"host=db password='a {KEY}' user=ann",
                f"ann:{KEY}@tcp(db:3306)/shop",
            )
        ),
    ],
)
def test_a_secret_is_masked_in_settings_and_where_a_message_quotes_them(settings):
    shown = masked({"env_kwargs": settings})
    assert KEY not in json.dumps(shown)
    assert MASK in json.dumps(shown)
    assert masked(shown) == shown
    assert not secrets_in(shown)
    parse_values(TrainConfig, {"env_kwargs": settings})
    assert KEY not in str(EnvironmentFailure(f"It failed with {settings}"))


def test_ordinary_settings_stay():
    settings = {
        "observation_keys": ["position", "key"],
        "observation_key": "pixels",
        "keys": ["red", "blue"],
        "keyboard": "qwerty",
        "monkey": "macaque",
        "n_tokens": 1_000_000,
        "tokenizer": "bytes",
        "eos_token": "</s>",
        "key_count": 3,
        "key": [2, 3],
        "has_key": True,
        "room": {"key": {"color": "red", "row": 2}},
        "key_color": "red",
        "key_file": "keys/service.json",
        "author": "ann",
        "passengers": "many",
        "password": "",
        "token": None,
        "table": "data/token=BTC/prices.csv",
        "url": "https://example.org:8080/@ann?day=1&n_tokens=5",
        "mail": "ann@example.org",
    }
    assert masked(settings) == settings
    defaults = flatten_config(build_config(TrainConfig, {}))
    assert masked(dict.fromkeys(defaults, "text")) == dict.fromkeys(defaults, "text")
    for message in ("KeyError: 'speed'", "{'key': 3, 'has_key': True}", "It lacks the key: speed"):
        assert without_secrets(message) == message


def test_only_the_credentials_of_an_address_go():
    address = "postgresql://ann:pw@db:5432/shop?sslmode=require&token=abc&day=1"
    assert masked(address) == f"postgresql://{MASK}@db:5432/shop?sslmode=require&token={MASK}&day=1"
    assert masked({"password": 1234, "api_key": 12345678}) == {"password": MASK, "api_key": MASK}


@pytest.mark.parametrize(
    "text", ["{'token': 'SECRET'}", "{size:3,token:SECRET}", '{"token": "SECRET', "token=SECRET"]
)
def test_a_mistyped_flag_is_quoted_without_its_secret(text):
    with pytest.raises(UserError, match="JSON object") as caught:
        parse_values(TrainConfig, {"env_kwargs": text})
    assert "SECRET" not in str(caught.value)


def test_an_error_that_quotes_a_secret_without_its_name_is_masked():
    parse_values(TrainConfig, {"env_kwargs": {"url": "ftp://ann:tr0ub4dor%21@files"}})
    for spelling in ("tr0ub4dor%21", "tr0ub4dor!"):
        assert one_line(OSError(f"{spelling} is wrong")) == f"OSError: {MASK} is wrong"


@pytest.mark.parametrize("kind", [TrainConfig, FlagsOfTest])
def test_a_masked_value_is_refused_with_the_remedy(kind):
    with pytest.raises(UserError, match="Give --env_kwargs with the real value"):
        build_config(kind, {"env_kwargs": masked({"token": KEY})})


def test_a_change_of_only_a_secret_says_so():
    assert format_change("env_kwargs", {"token": "a"}, {"token": "b"}).endswith("another secret)")
    assert format_change("gamma", 0.5, 0.9) == "--gamma=0.5 (was 0.9)"
