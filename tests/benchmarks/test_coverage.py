"""`make bench` has a row for every command, public call and route, and judges a row by all of its limits."""

import inspect
import shlex
from collections import defaultdict

import click
import pytest
from starlette.routing import compile_path

import ledger
from ledger.actions.track import LiveRun
from ledger.cli.framework import cli
from ledger.web.application import iter_routers
from tests.benchmarks import web_pages
from tests.benchmarks.run import format_row
from tests.benchmarks.steps import STEPS
from tests.benchmarks.timing import BenchmarkResult

MEASURED_BY_WEB_PART = {"ui"}


def iter_command_names(group=cli):
    for name, command in group.commands.items():
        if isinstance(command, click.Group):
            yield from (f"{name} {subcommand}" for subcommand in iter_command_names(command))
        else:
            yield name


def test_every_command_has_a_step():
    names = {" ".join(shlex.split(step.command)[:count]) for step in STEPS if step.command for count in (1, 2)}
    assert set(iter_command_names()) - names == MEASURED_BY_WEB_PART


def test_every_public_call_has_a_step():
    called_names = {name for step in STEPS if step.call for name in step.call.__code__.co_names}
    public_names = {name for name in ledger.__all__ if name.islower() and name[0] != "_"} | {
        name
        for public_class in (ledger.Ledger, ledger.LoadedModel, LiveRun)
        for name, _ in inspect.getmembers(public_class, inspect.isfunction)
        if name[0] != "_"
    }
    assert public_names - called_names == MEASURED_BY_WEB_PART


def test_every_route_has_a_request():
    requests = [
        (request.method, request.path.partition("?")[0].format_map(defaultdict(lambda: 1)))
        for request in web_pages.REQUESTS
    ]
    assert [
        (endpoint.method, endpoint.path)
        for router in iter_routers()
        for endpoint in router.endpoints
        if not any(
            method == endpoint.method and compile_path(endpoint.path)[0].match(path) for method, path in requests
        )
    ] == []


@pytest.mark.parametrize(("seconds", "megabytes", "is_met"), [(4, 300, True), (6, 300, False), (4, 500, False)])
def test_row_with_time_and_memory_limit_is_met_only_if_both_are(seconds, megabytes, is_met):
    row = format_row(BenchmarkResult("report", seconds, max_seconds=5, megabytes=megabytes, max_megabytes=400))
    assert row.endswith(f"under 5 s and under 400 MB: {'met' if is_met else '**missed**'} |")
