"""trainledger's tests."""
