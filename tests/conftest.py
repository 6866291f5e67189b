import math
import os
import shutil

import pytest

from tfrl.system import telemetry
from tfrl.system.tensorflow_setup import import_tensorflow, take_over_process

os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
os.environ.update(telemetry.SWITCHES)  # Even for a developer who has switched some on.
os.environ["TFRL_CACHE_DIR"] = "off"
# Tiny networks take far longer to optimise than to run.
os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"
os.environ["XLA_FLAGS"] = (
    "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true "
    "--xla_cpu_parallel_codegen_split_count=1"
)
take_over_process()
import_tensorflow(is_small=True)

from tests.support import warm_processes  # noqa: E402
from tests.support.rig import QUICK, ROOT, as_arguments  # noqa: E402
from tfrl.algorithms.acting import agent  # noqa: E402
from tfrl.cli.main import main  # noqa: E402
from tfrl.system.processes import fork_server, parent  # noqa: E402
from tfrl.training import monitor  # noqa: E402

# Otherwise the machine's speed decides which updates a report averages, and which checkpoints
# draw. So reports come at checkpoints alone, and pictures at the first and the last.
monitor.SECONDS_BETWEEN_REPORTS = monitor.SECONDS_BETWEEN_PICTURES = math.inf

# Most tests skip tracing with --compilation=eager. They still act in NumPy, as users' runs do.
agent.NUMPY_ACTING_MODES += ("eager",)

warm_processes.start_server()
parent.spawn = warm_processes.WarmProcess


@pytest.fixture
def fresh_processes(monkeypatch):
    """Helper processes start as they do for users, in a new interpreter."""
    monkeypatch.setattr(parent, "spawn", fork_server.spawn)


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
def maze_run(tmp_path_factory):
    """The default command on a small budget. Read only: `maze_copy` may be changed."""
    folder = tmp_path_factory.mktemp("maze") / "run"
    assert main(["train", f"--log_dir={folder}", "--max_timestep=120000"]) == 0
    return folder


@pytest.fixture
def maze_copy(maze_run, tmp_path):
    return shutil.copytree(maze_run, tmp_path / "maze", ignore=shutil.ignore_patterns("episodes"))
