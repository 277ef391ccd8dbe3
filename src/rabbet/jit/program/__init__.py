"""`rabbet run`: an executable with stubs for its functions, and the server that answers their first calls."""
