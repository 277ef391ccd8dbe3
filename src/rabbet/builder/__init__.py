"""From inputs to a linked program."""
