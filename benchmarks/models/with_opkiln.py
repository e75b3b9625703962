"""The built package, imported as a deployment would import it."""

import importlib
import sys
from functools import partial


def ways(task):
    sys.path.insert(0, str(task.package.parent))
    yield getattr(importlib.import_module(task.package.name), task.name)


def bind(function, task, inputs, out):
    if isinstance(function(*inputs), tuple):
        return lambda: function(*inputs)[0]
    return partial(function, *inputs)
