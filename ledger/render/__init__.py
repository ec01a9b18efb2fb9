"""Presentation of documents and results. This layer runs no query and computes no metric."""
