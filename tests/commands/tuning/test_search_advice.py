"""A search refuses what training refuses, with the same advice."""

import pytest

pytestmark = pytest.mark.quick


def test_demonstrations_need_the_environments_name(command, tmp_path):
    status, _, error = command("tune", log_dir=tmp_path, demonstrations="log.csv")
    assert status == 2 and "Add --env_type" in error


def test_a_search_space_with_another_toolkits_name_gets_the_flag(command, tmp_path):
    (tmp_path / "space.toml").write_text("lr = [0.1, 0.2]")
    error = command("tune", log_dir=tmp_path / "search", search_space=tmp_path / "space.toml")[2]
    assert "Did you mean learning_rate?" in error
