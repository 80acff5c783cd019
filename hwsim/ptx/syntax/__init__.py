"""PTX text as tokens, and as a tree."""
