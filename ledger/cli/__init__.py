"""The command line: parse a request, call the API, and print the result."""

from ledger.cli import (  # noqa: F401  Importing these modules registers their commands.
    audit_commands,
    correction_commands,
    demo,
    evaluation_commands,
    governance_commands,
    import_commands,
    maintenance_commands,
    role_commands,
    subject_commands,
    training_commands,
    web_commands,
)
from ledger.cli.framework import main

__all__ = ["main"]
