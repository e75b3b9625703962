"""Reading the ops that a build or a command is about."""

from collections.abc import Iterable, Sequence
from os import PathLike

from opkiln.errors import BuildError
from opkiln.ir.frontend import read_ops
from opkiln.ir.program import Op
from opkiln.spec.suggest import spelling_fix


def select_ops(paths: Iterable[str | PathLike[str]], names: Sequence[str] = ()) -> tuple[Op, ...]:
    """The ops called `names`, or all of them."""
    ops = read_ops(paths)
    known = [op.signature.name for op in ops]
    for name in names:
        if name not in known:
            raise BuildError(f"the specs have no op `{name}`: {spelling_fix(name, known)}")
    return tuple(op for op in ops if not names or op.signature.name in names)
