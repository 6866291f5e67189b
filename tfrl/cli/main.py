"""The `tfrl` command."""

import contextlib
import itertools
import logging
import pkgutil
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tqdm import tqdm

from tfrl.cli.flags import OPERANDS, CommandFlags, all_commands
from tfrl.cli.help import EVERYTHING, introduction, search
from tfrl.runs.settings.foreign_flags import note_on_foreign_flags
from tfrl.system.errors import EnvironmentFailure, Interrupted, UserError, suggestion, traceback_of
from tfrl.system.files import fixed_working_folder
from tfrl.system.masking import without_secrets
from tfrl.system.messages import log
from tfrl.system.signals import INTERRUPTED, command_interruption
from tfrl.system.tensorflow_setup import take_over_process
from tfrl.system.version import __version__

_HELP = {"--help": "", "-h": "", "-help": "", "--helpshort": "", "--helpfull": EVERYTHING}
"""The ways to ask for help, and what each searches for."""
FAILED, USAGE_ERROR = 1, 2
_FUNCTIONS = {
    "train": "several_seeds:train_all",
    "test": "several_seeds:test_all",
    "tune": "tuning.command:tune",
    "check": "check:check",
    "record": "record:record",
    "browse": "browse:browse",
    "compare": "compare:compare_runs",
    "export": "export:export_run",
}
"""In `tfrl.commands`. Each is imported when it runs, so that no command pays for another's."""


def main(arguments: Sequence[str] | None = None) -> int:
    name, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    commands = {each.command: each for each in all_commands()}
    if name in commands:
        return run(commands[name], rest)
    if name == "--version":
        print(f"tfrl {__version__}")
    elif word := _help_word(["--help" if name == "help" else name, *rest]):
        if word in commands:
            return _print_help([commands[word]], "")
        return _print_help(list(commands.values()), word)
    elif word is not None:
        print("Usage: tfrl COMMAND [flags]\n")
        print("\n".join(f"  {each.command:9}{each.summary}" for each in commands.values()))
        print("\n`tfrl COMMAND --help` introduces a command, and `--help=WORD` searches flags.")
    else:
        _print_error(
            f"Unknown command '{name}'. Use {', '.join(commands)}.{suggestion(name, commands)}"
        )
        return USAGE_ERROR
    return 0


def run(flags: CommandFlags, arguments: Sequence[str]) -> int:
    """Runs one command, and returns its exit status."""
    if (word := _help_word(arguments)) is not None:
        return _print_help([flags], word)
    sys.excepthook = lambda _, error, __: _print_traceback(error)  # It may quote a secret.

    def noted(message: str) -> str:
        return message + note_on_foreign_flags(message, f"tfrl {flags.command}", flags.names)

    try:
        with _console(noted):
            given = flags.parse(arguments)
    except UserError as error:
        _print_error(str(error))
        return USAGE_ERROR
    try:
        with _console(noted), fixed_working_folder(), command_interruption() as interrupt:
            return _dispatch(flags.command, given, interrupt)
    except UserError as error:
        _print_error(noted(str(error)))
        return USAGE_ERROR
    except EnvironmentFailure as error:
        if error.__cause__:
            _print_traceback(error.__cause__)
        message = str(error)
        if message.startswith("Traceback"):  # From another process.
            trace, _, message = message.rpartition("\n")
            print(trace, file=sys.stderr)
        _print_error(noted(message))
    except Interrupted:
        print("Stopped.", file=sys.stderr)
        return INTERRUPTED
    except OSError as error:
        _print_error(f"{error}. Check the folder's permissions and free space.")
    return FAILED


def _help_word(arguments: Sequence[str]) -> str | None:
    """The word after --help, or '' if it has none. None if no argument asks for help."""
    for argument, following in itertools.zip_longest(arguments, arguments[1:], fillvalue=""):
        name, _, word = argument.partition("=")
        if name in _HELP:
            return word or _HELP[name] or ("" if following.startswith("-") else following)
    return None


def _print_help(commands: Sequence[CommandFlags], word: str) -> int:
    try:
        text = search(commands, word) if word else introduction(commands[0])
    except UserError as error:
        _print_error(str(error))
        return USAGE_ERROR
    with contextlib.suppress(BrokenPipeError):
        print(text, flush=True)
    return 0


def _dispatch(command: str, given: dict[str, Any], interrupt: threading.Event) -> int:
    """A command takes its flags, the interrupt and any operands. It returns False if it fails."""
    take_over_process()
    function = pkgutil.resolve_name(f"tfrl.commands.{_FUNCTIONS[command]}")
    return FAILED if function(given, interrupt, *given.pop(OPERANDS, ())) is False else 0


def _print_error(message: str) -> None:
    print(f"error: {without_secrets(message)}", file=sys.stderr)


def _print_traceback(error: BaseException) -> None:
    print(traceback_of(error), end="", file=sys.stderr)


class _ConsoleHandler(logging.Handler):
    """Prints log messages above the progress bar."""

    def __init__(self, noted: Callable[[str], str]) -> None:
        """noted: completes a warning for the command that runs."""
        super().__init__()
        self._noted = noted

    def emit(self, record: logging.LogRecord) -> None:
        with contextlib.suppress(OSError):  # A closed pipe or a full disk must not stop the run.
            is_warning = record.levelno >= logging.WARNING
            stream = sys.stderr if is_warning else sys.stdout
            text = record.getMessage()
            text = f"{record.levelname.lower()}: {self._noted(text)}" if is_warning else text
            encoding = stream.encoding or "utf-8"
            tqdm.write(text.encode(encoding, "backslashreplace").decode(encoding), stream)
            stream.flush()


@contextlib.contextmanager
def _console(noted: Callable[[str], str]) -> Iterator[None]:
    handler = _ConsoleHandler(noted)
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.propagate = True
