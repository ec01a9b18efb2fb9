"""The state of a ledger and its runs, as pure functions of the log."""
