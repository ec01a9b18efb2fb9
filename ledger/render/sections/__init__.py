"""The sections that layouts name. Each renders a part of a document as blocks."""
