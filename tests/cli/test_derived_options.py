"""Options are declared once in the API, and each interface spells them in its own way."""

import ast
import inspect
import pickle
import re
from pathlib import Path

import click
import pytest

import ledger
from ledger import InputError, Ledger
from ledger.backends.registry import list_algorithms
from ledger.cli.derived_options import list_declarations
from ledger.cli.framework import cli
from ledger.options import TableOptions
from ledger.schema.table_metadata import ReadOptions
from tests.support.data import write_gate_csv
from tests.support.helpers import run_cli

PUBLIC_FUNCTIONS = [
    *(method for name, method in inspect.getmembers(Ledger, inspect.isfunction) if not name.startswith("_")),
    ledger.verify_bundle,
    ledger.reproduce_bundle,
]


def list_commands(group=cli):
    for command in group.commands.values():
        yield from list_commands(command) if isinstance(command, click.Group) else [command]


@pytest.mark.parametrize("command", list(list_commands()), ids=lambda command: command.callback.__name__)
def test_command_has_summary_and_help_for_every_option(command):
    parameters = command.get_params(click.Context(command))
    assert command.help
    assert [option.name for option in parameters if isinstance(option, click.Option) and not option.help] == []
    declared_names = {declaration.name for method in command.methods for declaration in list_declarations(method)}
    assert declared_names <= {parameter.name for parameter in parameters}


@pytest.mark.parametrize("function", PUBLIC_FUNCTIONS, ids=lambda function: function.__name__)
def test_public_docstring_names_every_parameter(function):
    names = set(function.__code__.co_varnames[: function.__code__.co_argcount + function.__code__.co_kwonlyargcount])
    assert [name for name in names - {"self"} if not re.search(rf"`{name}`|\b{name}:", function.__doc__)] == []


def test_train_help_lists_every_registered_algorithm():
    [description] = [option.description for option in list_declarations(Ledger.train) if option.name == "algorithm"]
    assert [algorithm for algorithm in list_algorithms() if algorithm not in description] == []


def test_stored_read_options_match_declared_table_options():
    assert set(ReadOptions.__struct_fields__) == TableOptions.__optional_keys__


@pytest.mark.parametrize(
    ("options", "arguments", "parameter", "option"),
    [
        ({"max_epochs": 0}, ["--max-epochs", 0], "max_epochs", "--max-epochs"),
        ({"stop_at_epoch": 0}, ["--stop-at-epoch", 0], "stop_at_epoch", "--stop-at-epoch"),
        ({"learning_rate": "fast"}, ["--learning-rate", "fast"], "learning_rate", "--learning-rate"),
        ({"params": {"tol": 1}}, ["--param", "tol=1"], "params", "--param"),
        ({"header_row": 0}, ["--header-row", 0], "header_row", "--header-row"),
    ],
)
def test_error_spells_parameter_as_its_caller_does(
    analyst_ledger, working_directory, options, arguments, parameter, option
):
    table = write_gate_csv(working_directory, "and")
    with pytest.raises(InputError) as raised:
        analyst_ledger.train(table, "truth", **options)
    error = pickle.loads(pickle.dumps(raised.value))  # Errors cross process boundaries in `reproduce --jobs`.
    assert (error.parameter, str(error)) == (parameter, str(raised.value))
    assert parameter in str(error)
    assert "--" not in str(error)
    assert f"{option} " in run_cli("train", table, "--label", "truth", *arguments, expect=2).stderr


def test_unknown_option_is_rejected_before_anything_is_written(analyst_ledger, working_directory):
    with pytest.raises(InputError) as raised:
        analyst_ledger.train(write_gate_csv(working_directory, "and"), "truth", max_epoch=3)
    assert raised.value.parameter == "max_epoch"
    assert not Path("ledger.db").exists()


def test_no_error_below_command_line_spells_an_option():
    """A complete shell command in backticks is allowed."""
    package = Path(ledger.__file__).parent
    messages = [
        f"{path.name}:{node.lineno}"
        for path in package.rglob("*.py")
        if path.parent.name != "cli"
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Call) and re.search(r"Error$|\.warning$", ast.unparse(node.func))
        if re.search(r"--[a-z]", re.sub(r"`trainledger[^`]*`", "", ast.unparse(node)))
    ]
    assert messages == []
