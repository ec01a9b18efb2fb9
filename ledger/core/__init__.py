"""Utilities that do not depend on the ledger's schema or storage."""
