"""Python callers and presets get the suggestions that the command line gives."""

import pytest

import tfrl

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(
    ("name", "meant"), [("lr", "learning_rate"), ("eval_env_kwargs", "validation_env_kwargs")]
)
def test_another_toolkits_name_leads_to_the_setting(tmp_path, name, meant):
    (tmp_path / "mine.toml").write_text(f"{name} = 1")
    for config in ({name: 1}, {"preset": tmp_path / "mine.toml"}):
        with pytest.raises(tfrl.UserError, match=f"Did you mean {meant}"):
            tfrl.train("CartPole-v1", config)
