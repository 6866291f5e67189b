"""The `tfrl` command."""

import contextlib
import logging
import sys
import threading
import traceback
from collections.abc import Iterator, Sequence
from typing import Any

from tqdm import tqdm

from tfrl.cli.flags import OPERANDS, CommandFlags, all_commands
from tfrl.cli.reference import help_text
from tfrl.system.errors import EnvironmentFailure, Interrupted, UserError, suggestion
from tfrl.system.messages import log
from tfrl.system.signals import INTERRUPTED, command_interruption
from tfrl.system.tensorflow_setup import take_over_process
from tfrl.system.version import __version__
from tfrl.system.working_folder import fixed_working_folder

_HELP = {"--help", "-h", "-help", "--helpfull", "--helpshort"}
FAILED, USAGE_ERROR = 1, 2


def main(arguments: Sequence[str] | None = None) -> int:
    name, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    commands = {each.command: each for each in all_commands()}
    if name in commands:
        return run(commands[name], rest)
    if name == "--version":
        print(f"tfrl {__version__}")
    elif name in _HELP:
        print("Usage: tfrl COMMAND [flags]\n")
        print("\n".join(f"  {each.command:9}{each.summary}" for each in commands.values()))
        print("\n`tfrl COMMAND --help` lists a command's flags.")
    else:
        _print_error(
            f"Unknown command '{name}'. Use {', '.join(commands)}.{suggestion(name, commands)}"
        )
        return USAGE_ERROR
    return 0


def run(flags: CommandFlags, arguments: Sequence[str]) -> int:
    """Runs one command, and returns its exit status."""
    if _HELP.intersection(arguments):
        with contextlib.suppress(BrokenPipeError):
            print(help_text(flags), flush=True)
        return 0
    try:
        with _console(), fixed_working_folder(), command_interruption() as interrupt:
            return _dispatch(flags.command, flags.parse(arguments), interrupt)
    except UserError as error:
        _print_error(str(error))
        return USAGE_ERROR
    except EnvironmentFailure as error:
        if error.__cause__:
            traceback.print_exception(error.__cause__)
        message = str(error)
        if message.startswith("Traceback"):  # From another process.
            trace, _, message = message.rpartition("\n")
            print(trace, file=sys.stderr)
        _print_error(message)
    except Interrupted:
        print("Stopped.", file=sys.stderr)
        return INTERRUPTED
    except OSError as error:
        _print_error(f"{error}. Check the folder's permissions and free space.")
    return FAILED


def _dispatch(command: str, given: dict[str, Any], interrupt: threading.Event) -> int:
    """Runs a command. Imports are local, so that no command pays for another's."""
    take_over_process()
    operands = given.pop(OPERANDS, [])
    if command in ("train", "test"):
        from tfrl.commands.several_seeds import test_all, train_all

        (train_all if command == "train" else test_all)(given, interrupt)
    elif command == "tune":
        from tfrl.tuning.command import tune

        tune(given, interrupt)
    elif command == "record":
        from tfrl.commands.record import record

        record(given, interrupt)
    elif command == "browse":
        from tfrl.commands.browse import browse

        browse(operands, given, interrupt)
    elif command == "compare":
        from tfrl.commands.compare import compare_runs

        compare_runs(operands, given)
    elif command == "export":
        from tfrl.commands.export import export_run

        export_run(given, interrupt)
    else:
        from tfrl.commands.check import check

        return 0 if check(given, interrupt) else FAILED
    return 0


def _print_error(message: str) -> None:
    print(f"error: {message}", file=sys.stderr)


class _ConsoleHandler(logging.Handler):
    """Prints log messages above the progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        with contextlib.suppress(OSError):  # A closed pipe or a full disk must not stop the run.
            is_warning = record.levelno >= logging.WARNING
            stream = sys.stderr if is_warning else sys.stdout
            text = f"{record.levelname.lower()}: " * is_warning + record.getMessage()
            encoding = stream.encoding or "utf-8"
            tqdm.write(text.encode(encoding, "backslashreplace").decode(encoding), stream)
            stream.flush()


@contextlib.contextmanager
def _console() -> Iterator[None]:
    handler = _ConsoleHandler()
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.propagate = True
