"""opkiln's public functions, on NumPy arrays."""

import opkiln
from benchmarks.contestants import plain_call


def ways(task):
    return [getattr(opkiln.load(task.spec), task.op)]


def bind(function, task, inputs, out):
    return plain_call(function, task.attrs, inputs, out)
