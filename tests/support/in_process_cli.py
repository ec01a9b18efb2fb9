"""Runs a command in the test's own process, which saves the import of its libraries."""

import json

from click.testing import CliRunner

from ledger.cli.framework import cli


def invoke_cli_json(*arguments):
    """Return the decoded --json output of the command line `arguments`, which must succeed."""
    result = CliRunner().invoke(cli, [*map(str, arguments), "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)
