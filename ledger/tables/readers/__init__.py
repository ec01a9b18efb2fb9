"""One reader for each source format. A reader returns a `RawTable`, whose cells are not yet parsed."""
