"""HardBoiled's s-expressions, alone or in an egglog file."""
