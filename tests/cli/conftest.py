import pytest


@pytest.fixture
def home(tmp_path, monkeypatch):
    folder = tmp_path / "Zoë Müller"
    folder.mkdir()
    monkeypatch.setenv("HOME", str(folder))
    return folder
