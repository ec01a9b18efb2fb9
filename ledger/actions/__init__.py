"""Use cases, one command a module: validate the arguments, read the ledger, and append entries."""
