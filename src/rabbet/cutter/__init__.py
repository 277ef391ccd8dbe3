"""Cuts a module into parts. It knows nothing of what is done with them."""
