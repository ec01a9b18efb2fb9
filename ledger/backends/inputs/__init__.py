"""Codecs for the X and y that a user passes to `Ledger.fit`, independent of the backend that fits them."""
