"""The layouts, message catalogs and templates of the documents."""
