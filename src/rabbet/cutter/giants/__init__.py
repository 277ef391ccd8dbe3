"""Dividing giant functions into pieces. `step.py` is the way in, and `division.py` lists what happens."""
