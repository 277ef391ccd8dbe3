"""The lazy JIT. A server process compiles and links each function at its first call; the caller only maps the code.

client/    `rabbet.JIT`, in the user's process         program/   `rabbet run`, and its use of the server
server/    schedules compiling, and links objects      worker/    reads IR and generates code, for the server
protocol/  the plain data that passes between them
"""
