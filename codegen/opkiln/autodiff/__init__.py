"""Reverse-mode gradients, as a pass from statements to statements.

A statement's expressions go onto a `tape`. A `sweep` applies the table of `derivatives` to it in reverse, and
gives a contribution for each element that was read. `gathers` turns these into statements, by inverting
`subscripts` where it can. Sequential code is run again and undone step by step, in `rewind`.
"""

from opkiln.autodiff.errors import NoGradient
from opkiln.autodiff.ops import derived_op
from opkiln.autodiff.programs import reverse
from opkiln.autodiff.signatures import gradient_name

__all__ = ["NoGradient", "derived_op", "gradient_name", "reverse"]
