"""The oracle: a program interpreted with NumPy, with a bound on how far a right kernel may differ.

It reads the node classes and nothing else of the compiler, so that the two cannot share a mistake.
"""

from opkiln.reference.binding import Refused, Scalar, scalar
from opkiln.reference.machine import Budget, OverBudget, Undecidable
from opkiln.reference.programs import Expected, Result, compute, evaluate
from opkiln.reference.values import Array, as_complex, as_pairs, storage_dtype

__all__ = [
    "Array",
    "Budget",
    "Expected",
    "OverBudget",
    "Refused",
    "Result",
    "Scalar",
    "Undecidable",
    "as_complex",
    "as_pairs",
    "compute",
    "evaluate",
    "scalar",
    "storage_dtype",
]
