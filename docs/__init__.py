"""The manual, and what generates part of it."""
