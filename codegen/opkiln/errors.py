"""Trouble that is not a mistake in a spec."""


class BuildError(Exception):
    """A build cannot go on: a tool is missing, a folder is in the way, or opkiln itself has a bug."""


class BuildWarning(UserWarning):
    """A build succeeded, but gave less than it could have."""
