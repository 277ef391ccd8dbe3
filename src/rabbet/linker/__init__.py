"""The link line, and the links that lld makes of it: a program, one object, or LTO."""
