"""Complex numbers on a device."""

from language.test_complex import *  # noqa: F403
