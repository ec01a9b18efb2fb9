"""Every stored Struct, and the specification of each entry kind. Nothing here imports a numeric library."""
