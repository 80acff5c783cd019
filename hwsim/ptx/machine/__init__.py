"""Runs a program's steps on waves of CTAs. It knows no opcode and no check."""
