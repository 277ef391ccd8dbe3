"""The public functions, one file a job.

Each hands its keywords to a `run_` function, which the command line calls too. There, each record of options takes the
keywords that it knows, in its `from_keywords`, and a session is opened. Nothing below sees a keyword again.
"""
