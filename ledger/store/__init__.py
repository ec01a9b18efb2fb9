"""Persistence. This package contains all of the SQL, and the only code that appends to the log."""
