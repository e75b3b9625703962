"""Helpers with loops mean on a device what they mean on the CPU."""

from language.test_helpers import *  # noqa: F403
