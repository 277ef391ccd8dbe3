"""What twinning and the compiler of traces must agree on: the marks, the live values, and where those are kept."""
