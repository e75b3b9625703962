"""Automatic differentiation, as passes from statements to statements.

`programs` takes the statements in reverse order. Each one's expressions go onto a `tape`, and `adjoints`
applies the table of `derivatives` to it. That gives a contribution for each element that was read, which
`gathers` turns into statements, by inverting `subscripts` where it can. Sequential code has `loop_reversal`.

Forward mode is `tangent_programs`, which applies the same table to each tape through `tangents`.
"""

from opkiln.autodiff.errors import NoGradient
from opkiln.autodiff.ops import derived_op
from opkiln.autodiff.programs import reverse
from opkiln.autodiff.signatures import gradient_name

__all__ = ["NoGradient", "derived_op", "gradient_name", "reverse"]
