"""Checks of a ledger or a bundle. They return every problem as data instead of raising at the first."""
