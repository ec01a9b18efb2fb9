"""The public API: `Ledger`, the functions on bundles, and the results that they return."""
