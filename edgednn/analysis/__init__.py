"""Judging a model: against its float source, against a board, and as a page to look at."""
