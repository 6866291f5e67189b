import contextlib
import hashlib
import shutil

import filelock
import pytest

from tests.support import shortcuts, warm_processes
from tests.support.rig import QUICK, ROOT, as_arguments
from tfrl.cli.main import main
from tfrl.system.processes import fork_server, parent


def pytest_collection(session):
    if not session.config.pluginmanager.has_plugin("dsession"):  # xdist's controller runs no test.
        shortcuts.take_shortcuts()


@pytest.fixture
def fresh_processes(monkeypatch):
    """Helper processes start as they do for users, in a new interpreter."""
    monkeypatch.setattr(parent, "spawn", shortcuts.FRESH_SPAWN)
    monkeypatch.setattr(fork_server, "spawn", shortcuts.FRESH_SPAWN)


@pytest.fixture
def helpers_with_tensorflow(monkeypatch):
    """For an environment whose module imports TensorFlow, which each helper would do again."""
    monkeypatch.setattr(parent, "spawn", warm_processes.WITH_TENSORFLOW.spawn)


@pytest.fixture(autouse=True)
def in_the_checkout(monkeypatch):
    monkeypatch.chdir(ROOT)


@pytest.fixture
def command(capsys):
    """Runs a tfrl command in this process, and gives its status, output and errors."""

    def run(name, *arguments, **flags):
        capsys.readouterr()
        status = main([name, *arguments, *as_arguments(flags)])
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def train(command, tmp_path):
    """A quick run that must succeed. Gives its folder, and keeps its output in `train.output`."""

    def run(name="run", **flags):
        status, out, err = command("train", **QUICK | {"log_dir": tmp_path / name} | flags)
        assert status == 0, err
        run.output = out + err
        return tmp_path / name

    return run


@pytest.fixture(scope="session")
def shared_run(tmp_path_factory, worker_id):
    """Trains once for all tests and workers that give the same flags. Copy the folder to change it.

    The flags add to `base`.
    """
    own = tmp_path_factory.getbasetemp()
    root = own if worker_id == "master" else own.parent

    def run(base=QUICK, **flags):
        arguments = sorted(as_arguments(base | flags))
        home = root / f"shared_{hashlib.sha256(str(arguments).encode()).hexdigest()[:12]}"
        with filelock.FileLock(home / "lock"), contextlib.chdir(ROOT):
            if not (home / "done").exists():
                assert main(["train", f"--log_dir={home / 'run'}", *arguments]) == 0
                (home / "done").touch()
        return home / "run"

    return run


@pytest.fixture(scope="session")
def maze_run(shared_run):
    """The default command on a small budget. Read only: `maze_copy` may be changed."""
    return shared_run({"max_timestep": 120_000})


@pytest.fixture
def maze_copy(maze_run, tmp_path):
    return shutil.copytree(maze_run, tmp_path / "maze", ignore=shutil.ignore_patterns("episodes"))
