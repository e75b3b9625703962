"""`while`, `continue` and `assert` mean on a device what they mean on the CPU."""

from language.test_control import *  # noqa: F403
