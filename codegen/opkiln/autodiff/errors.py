"""The refusal that every part of the pass shares."""


class NoGradient(Exception):
    """The message is the reason, written to follow "<op> has no gradient: "."""
