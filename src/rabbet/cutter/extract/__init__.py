"""Stage 3: making each part a module of its own."""
