"""What every command shares: registration, the common options, error messages and exit codes."""

import gc
import inspect
import io
import logging
import os
import re
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, override

import click

from ledger.cli.console import CliContext, NoticeHandler, print_notice
from ledger.errors import EvidenceError, LedgerError, Parameter
from ledger.version import VERSION
lazy from ledger.cli.derived_options import build_options

EXIT_CHECK_FAILED, EXIT_REJECTED, EXIT_INTERRUPTED = 1, 2, 130

HELP_SECTIONS = frozendict(
    {
        "Training": "demo init train retrain declare import stop shift runs record trace",
        "Evaluation and scoring": "evaluate diagnose thresholds compare score explain outcomes monitor",
        "Governance": "model review deploy retire finding waive void attach attachment policy key role check report",
        "Audit": "reproduce verify checkpoint export log ui",
        "Maintenance": "erase subject backup restore copy upgrade",
    }
)

type Callback = Callable[..., Any]


def _store_common_option(context: click.Context, parameter: click.Parameter, value: object) -> None:
    if value == "":
        raise click.BadParameter("it is empty.")
    if value:
        setattr(context.find_root().ensure_object(CliContext), str(parameter.name), value)


def build_common_options() -> list[click.Parameter]:
    """Return the options that are accepted both before and after a command's name."""
    build_option = partial(click.Option, expose_value=False, callback=_store_common_option)
    return [
        build_option(["--db"], metavar="PATH|URL", help="The ledger. Default: TRAINLEDGER_DB, or ledger.db."),
        build_option(["--actor"], metavar="NAME", help="Who is acting. Default: TRAINLEDGER_ACTOR, or the OS user."),
        build_option(["--json"], is_flag=True, help="Print one JSON document."),
    ]


class _SectionedGroup(click.Group):
    @override
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, names in HELP_SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name, self.commands[name].get_short_help_str(70)) for name in names.split()])


cli = _SectionedGroup(
    "trainledger",
    params=build_common_options(),
    help="An audit-grade record of model training. For a complete example, run: trainledger demo",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
click.version_option(VERSION, prog_name="trainledger")(cli)


def add_group(name: str, description: str) -> click.Group:
    """Register and return the group of subcommands `name`."""
    cli.add_command(group := click.Group(name, params=build_common_options(), help=description))
    return group


class ApiCommand(click.Command):
    """A command that has its own parameters and an option for every other parameter of the API's `methods`.

    The options are derived at first use, so that a process pays for one command only.
    """

    def __init__(self, *arguments: Any, methods: Sequence[Callback], **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.methods = methods
        self._has_derived_options = False

    @override
    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        if not self._has_derived_options:
            self._has_derived_options = True
            derived_options = build_options(self.methods, {parameter.name for parameter in self.params})
            self.params = [*derived_options, *self.params, *build_common_options()]
            for option in derived_options:
                option.help = re.sub(r"`(\w+)`", lambda match: self._format(Parameter(match[1])), option.help or "")
        return super().get_params(ctx)

    @override
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except LedgerError as error:
            raise self._convert_error(error) from error

    @override
    def invoke(self, ctx: click.Context) -> None:
        """Call the callback with the options that were passed, so that the API's defaults apply to the others."""
        options = {
            name: value
            for name, value in ctx.params.items()
            if ctx.get_parameter_source(name) is not click.ParameterSource.DEFAULT
        }
        try:
            if self.callback and self.callback(ctx.find_root().ensure_object(CliContext), **options):
                sys.exit(EXIT_CHECK_FAILED)
        except LedgerError as error:
            raise self._convert_error(error) from error

    def _convert_error(self, error: LedgerError) -> click.ClickException:
        exception_type = _VerificationFailure if isinstance(error, EvidenceError) else _Rejection
        return exception_type(error.format_message(self._format))

    def _format(self, reference: Parameter) -> str:
        """Return `reference` as this command spells it."""
        for parameter in self.params:
            if parameter.name == reference.name:
                is_option = isinstance(parameter, click.Option)
                return reference.format_option(parameter.opts[-1] if is_option else parameter.human_readable_name)
        return reference.format_option("--" + reference.name.replace("_", "-"))


class _Rejection(click.ClickException):
    exit_code = EXIT_REJECTED


class _VerificationFailure(click.ClickException):
    exit_code = EXIT_CHECK_FAILED


def command(
    name: str, *methods: Callback, example: str, group: click.Group = cli
) -> Callable[[Callback], click.Command]:
    """Return a decorator that registers a function as the command `name` of `group`.

    The function takes the CliContext and the options that were passed, and returns True if a check failed.

    Args:
        methods: The API methods from which the options are derived. The first one also gives the command's summary,
            unless the function has a docstring.
        example: A command line for the help, without the program's name.
    """

    def register_command(function: Callback) -> click.Command:
        summary = (inspect.getdoc(function) or (methods and inspect.getdoc(methods[0])) or "").partition("\n")[0]
        epilog = f"\b\nExample:\n  trainledger {example}"
        api_command = click.command(name, ApiCommand, methods=methods, help=summary, epilog=epilog)(function)
        group.add_command(api_command)
        return api_command

    return register_command


def build_output_option(formats: str = ".pdf, .html, .md, .txt or .json") -> Callable[[Callback], Callback]:
    """Return the option that saves a command's result to a file in one of `formats`."""
    return click.option("-o", "--output", metavar="FILE", help=f"Write a file: {formats}.")


run_argument = click.argument("run", type=int)
yes_option = click.option("--yes", is_flag=True, help="Do not ask for confirmation.")


def _configure_process() -> None:
    # A command is short-lived, and garbage collection over libraries and long logs costs more than it frees.
    gc.set_threshold(200_000, 50, 100)
    gc.enable()
    logging.getLogger("ledger").addHandler(NoticeHandler())
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]


def main() -> None:
    _configure_process()
    try:
        exit_code = cli.main(prog_name="trainledger", standalone_mode=False, windows_expand_args=False)
    except click.ClickException as error:
        error.show(message := io.StringIO())
        print_notice(message.getvalue().rstrip("\n"))
        exit_code = error.exit_code
    except click.Abort:
        exit_code = EXIT_INTERRUPTED
    except OSError as error:
        # Output that is still buffered would fail again when the interpreter exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        location = f" ({error.filename})" if error.filename else ""
        with suppress(OSError):
            print_notice(f"Error: input or output failed{location}: {error.strerror or error}.")
        exit_code = EXIT_REJECTED
    except MemoryError:
        print_notice("Error: this machine ran out of memory. Use fewer rows or columns, or a larger machine.")
        exit_code = EXIT_REJECTED
    finally:
        gc.freeze()
    sys.exit(exit_code)
