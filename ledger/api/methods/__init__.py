"""The methods of `Ledger`, by subject. Each converts its arguments, calls an action and builds a result.

The command line derives its options and help from their signatures and docstrings, so these modules are imported even
by `trainledger --help`. They import everything else lazily, and a command loads only what it uses.
"""
