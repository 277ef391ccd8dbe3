"""The one way for a project to fail, short of a difference."""


class ProjectError(Exception):
    """A project could not be fetched, built or tested."""
