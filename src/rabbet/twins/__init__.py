"""Traced and untraced versions of a program, and the traces that it leaves."""
