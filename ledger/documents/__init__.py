"""The typed content of every document and result, and the builders that derive it from verified entries."""
