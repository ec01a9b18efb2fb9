"""Alembic revisions. They import only each other, so changes to the rest of `ledger` cannot alter them."""
