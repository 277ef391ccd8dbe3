"""What passes between the JIT's processes, as plain data."""
