"""`subject show` and `subject erase`: what the ledger stores about one person, and its erasure."""
