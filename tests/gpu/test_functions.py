"""The functions that lowering writes in terms of others keep their bounds on a device."""

from language.test_functions import *  # noqa: F403
