"""What runs in the workers: the only code of the JIT that reads IR."""
