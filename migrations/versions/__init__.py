"""The revisions of the SQL schema. A stored format has one or more."""
