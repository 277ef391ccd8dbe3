"""Stage 1: what a module defines, what each definition costs, and what must stay together."""
