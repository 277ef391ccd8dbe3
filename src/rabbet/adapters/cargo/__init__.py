"""`cargo rabbet`: cargo and rustc do all that they always do, but for LTO."""
