"""The stderr output of `cork` and `cork-rig`: one-line errors, and the --verbose log."""

import logging
import sys
from typing import Any

import click

from cork_shared.core.errors import CorkError
from cork_shared.util.program import EXIT_INTERRUPTED

# Only these log at the debug level: Numba's and Pillow's debug records would bury theirs.
_PACKAGES = "cork_shared", "cork_device", "cork_host"


def print_error(message: object) -> None:
    click.echo(escape_unprintable(str(message)), err=True)


def escape_unprintable(text: str) -> str:
    """Return `text` on one line, with control characters escaped so that a terminal shows them."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


class _LogFormatter(logging.Formatter):
    """Escapes control characters, since a record may hold users' text such as a file name."""

    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802
        return escape_unprintable(super().formatMessage(record))


def _enable_debug_log(_context: click.Context, _option: click.Parameter, verbose: bool) -> None:
    if not verbose:
        return
    handler = logging.StreamHandler(sys.stderr)
    layout = "%(asctime)s.%(msecs)03d %(levelname)s %(name)s: %(message)s"
    handler.setFormatter(_LogFormatter(layout, "%H:%M:%S"))
    logging.basicConfig(handlers=[handler])
    for package in _PACKAGES:
        logging.getLogger(package).setLevel(logging.DEBUG)


_VERBOSE_OPTION = click.Option(
    ["--verbose"],
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_enable_debug_log,
    help="Log details to stderr, to diagnose a fault.",
)


def _add_verbose_option(command: click.Command) -> None:
    if _VERBOSE_OPTION not in command.params:
        command.params.append(_VERBOSE_OPTION)
    if isinstance(command, click.Group):
        for subcommand in command.commands.values():
            _add_verbose_option(subcommand)


class VerboseGroup(click.Group):
    """A group that accepts --verbose before or after any verb, lazily loaded ones included."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        _add_verbose_option(self)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, remaining = super().resolve_command(ctx, args)
        if command:
            _add_verbose_option(command)
        return name, command, remaining


def run_click_command(command: click.Command, program: str) -> None:
    """Run `command` and exit. An expected error becomes one line that starts with `program`."""
    try:
        sys.exit(command.main(prog_name=program, standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.UsageError as error:
        command_path = error.ctx.command_path if error.ctx else program
        cause = error.format_message()
        if cause.startswith("Got unexpected extra argument"):
            cause += "; put quotes round whatever has a space in it."
        print_error(f"{program}: {cause} See '{command_path} --help'.")
        sys.exit(CorkError.exit_status)
    except CorkError as error:
        print_error(f"{program}: {error}")
        sys.exit(error.exit_status)
    except OSError as error:
        path_prefix = f"{error.filename}: " if error.filename else ""
        cause = error.strerror or str(error)
        is_bad_path = isinstance(error, FileNotFoundError | IsADirectoryError | NotADirectoryError)
        hint = "the path" if is_bad_path else "the path, its permissions and the free space"
        print_error(f"{program}: {path_prefix}{cause}; check {hint}")
        sys.exit(CorkError.exit_status)
    except click.Abort:
        print_error(f"{program}: stopped")
        sys.exit(EXIT_INTERRUPTED)
