"""Traced and untraced versions of a program (`transform/`), and the traces that it leaves (`trace/`)."""
