"""Type inference, and the parsing of raw columns into numbers, categories, identifiers and labels."""
