"""Reading the ops and graphs that a build or a command is about."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike

from opkiln.build.derivatives import NoDerivative
from opkiln.build.options import Planning
from opkiln.build.toolchain import host_set
from opkiln.errors import BuildError
from opkiln.graph.model import GraphOp
from opkiln.graph.plan import Options
from opkiln.graph.reading import read_all
from opkiln.ir.program import Op
from opkiln.spec.suggest import spelling_fix
from opkiln.target.isa import InstructionSet


@dataclass(frozen=True)
class Piece:
    """A part of `graph` that a cluster's workers run by itself."""

    op: Op
    graph: GraphOp


@dataclass(frozen=True)
class Contents:
    """What a build holds. `no_gradient` says why, for each op that was asked for one and has none.

    `no_derivative` does so for forward mode and higher orders, by the name of the op that is missing.
    `files` are what a cluster needs beside the `pieces`, by their path in the package.
    """

    written: tuple[Op, ...]
    derived: tuple[Op, ...] = ()
    no_gradient: Mapping[str, str] = field(default_factory=dict)
    no_derivative: Mapping[str, str] = field(default_factory=dict)
    pieces: tuple[Piece, ...] = ()
    files: Mapping[str, bytes] = field(default_factory=dict, repr=False)

    @property
    def ops(self) -> tuple[Op, ...]:
        return (*self.written, *self.derived, *(piece.op for piece in self.pieces))

    def names(self) -> dict[str, list[str]]:
        """Of all that was written, and of the graphs among that."""
        graphs = (op for op in self.written if isinstance(op, GraphOp))
        return {
            "ops": [op.signature.name for op in self.written],
            "graphs": [op.signature.name for op in graphs],
        }


def select_ops(
    paths: Iterable[str | PathLike[str]], names: Sequence[str] = (), planning: Planning | None = None
) -> tuple[Op, ...]:
    """The ops called `names`, or all but the private ones. With gradients, also those that they name."""
    ops = read_all(paths)
    check_names(ops, planning or Planning())
    known = [op.signature.name for op in ops]
    for name in names:
        if name not in known:
            raise BuildError(f"the specs have no op `{name}`: {spelling_fix(name, known)}")
    wanted = set(names or (op.signature.name for op in ops if not op.is_private))
    if planning and planning.gradients:
        wanted |= {op.gradient for op in ops if op.gradient and op.signature.name in wanted}
    return tuple(op for op in ops if op.signature.name in wanted)


def check_names(ops: Sequence[Op], planning: Planning) -> None:
    """What only all of the specs together can tell."""
    if planning.place:
        from opkiln.graph.placement import check_place

        check_place(ops, graph_options(planning))
    if any(op.gradient for op in ops):
        from opkiln.graph.gradient import check_gradient_keys

        check_gradient_keys(ops)


def contents_of(ops: Sequence[Op], planning: Planning) -> Contents:
    if not planning.gradients:
        return Contents(tuple(ops))
    from opkiln.graph.gradient import derivative_ops, gradient_ops
    from opkiln.graph.gradient.higher import up_to

    if only := planning.only:
        op = next(op for op in ops if op.signature.name == only.op)
        found, missing = derivative_ops(op, ops, [(only.tangents, only.is_gradient)])
        if missing:
            raise NoDerivative(*missing.values())
        return Contents((), tuple(found))

    derived, reasons = gradient_ops(ops)
    # A hand-written gradient may be called `<op>_grad` itself. The real one takes its name and calls it.
    taken = {op.signature.name for op in derived}
    written = tuple(op for op in ops if op.signature.name not in taken)
    missing = {}
    for op in (op for op in written if planning.derivatives and not op.is_internal):
        names = [each.signature.name for each in (*written, *derived)]
        found, why = derivative_ops(op, ops, up_to(planning.derivatives), names)
        derived, missing = (*derived, *found), missing | why
    return Contents(written, derived, reasons, missing)


def with_pieces(contents: Contents, planning: Planning) -> Contents:
    """Adds what `opkiln.distribute` needs of each graph."""
    found: list[Piece] = []
    files: dict[str, bytes] = {}
    for graph in (op for op in contents.written if isinstance(op, GraphOp) and not op.is_internal):
        from opkiln.graph.pieces.cutting import pieces

        cut = pieces(graph, graph_options(planning))
        found += (Piece(op, graph) for op in cut.ops)
        files.update(cut.files)
    return replace(contents, pieces=tuple(found), files=files)


def graph_options(planning: Planning, isa: InstructionSet | None = None) -> Options:
    return Options(planning.kinds, planning.place, planning.fuse, isa or host_set())
