"""The build, as a list of steps. Each is a function that the jobs above may call alone."""
