"""One module to one object: the optimizer and the code generator. These run in workers."""
