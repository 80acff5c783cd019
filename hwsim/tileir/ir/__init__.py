"""Typed terms, which both kinds of text are read into."""
