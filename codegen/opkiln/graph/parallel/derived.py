"""Programs made from another one: the same op, with other tensors, statements and a few more sizes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from opkiln.graph.parallel.accesses import Statement, plain_statements
from opkiln.graph.synthetic import port_of
from opkiln.ir.checks import has_checks
from opkiln.ir.expressions import Expr, Var
from opkiln.ir.facts import Facts
from opkiln.ir.names import NameSupply, spelling
from opkiln.ir.program import Port, Program, Requirement, Tensor
from opkiln.ir.traverse import loads, statement_expressions, tensors_read, tensors_written
from opkiln.passes.bounds import BoundsChecker


def unused_name(stem: str, program: Program, taken: Iterable[str] = ()) -> str:
    """An identifier, since a cluster's workers pass it as a keyword."""
    return NameSupply({*taken, *program.signature.names, *map(spelling, program.names)}).identifier(stem)


def resized(tensor: Tensor, axis: int, size: Expr) -> Tensor:
    """A part of a tensor lies inside the whole, so it is neither packed nor aligned."""
    return Tensor(tensor.name, tensor.dtype, (*tensor.shape[:axis], size, *tensor.shape[axis + 1 :]))


def derived(
    program: Program,
    tensors: Mapping[str, Tensor],
    statements: Sequence[Statement],
    requirements: Sequence[Requirement],
    new_sizes: Iterable[Var],
    inputs: Iterable[str] | None = None,
    outputs: Iterable[str] | None = None,
) -> Program:
    """It keeps the op's name, so that its errors read as the op's own. Ports default to those it has."""
    signature = program.signature
    declared = {port.name: port for port in (*signature.inputs, *signature.workspaces, *signature.outputs)}

    def ports(names: Iterable[str]) -> tuple[Port, ...]:
        return tuple(_port(tensors[name], declared.get(name), program) for name in names)

    inputs = [port.name for port in signature.inputs] if inputs is None else list(inputs)
    outputs = [port.name for port in signature.outputs] if outputs is None else list(outputs)
    made = [name for statement in statements for name in tensors_written(statement)]
    signature = replace(
        signature,
        inputs=ports(inputs),
        workspaces=ports(port.name for port in signature.workspaces if port.name in made),
        outputs=ports(outputs),
        given_sizes=(*signature.given_sizes, *(size.name for size in new_sizes)),
    )
    kept = {name: tensors[name] for name in (*inputs, *made)}
    return Program(
        signature, program.types, program.choices, kept, tuple(requirements), tuple(statements), ()
    )


def _port(tensor: Tensor, declared: Port | None, program: Program) -> Port:
    if declared is None:
        return port_of(tensor, program.signature.location)
    return replace(declared, shape=tensor.shape[tensor.batched :])


def needed(statements: Sequence[Statement], results: Iterable[str]) -> tuple[list[Statement], set[str]]:
    """The statements that `results` depend on, and all the tensors that those read."""
    wanted, kept = set(results), []
    for statement in reversed(statements):
        if wanted.intersection(tensors_written(statement)):
            kept.append(statement)
            wanted |= tensors_read(statement)
    return kept[::-1], wanted


def tested_tensors(program: Program) -> set[str]:
    return {load.tensor for requirement in program.requirements for load in loads(requirement.condition)}


def checked_statements(program: Program) -> tuple[list[Statement], BoundsChecker]:
    """With the tests that the kernel will make of its subscripts."""
    checker = BoundsChecker(program, Facts.of(program))
    return [checker.statement(statement) for statement in plain_statements(program)], checker


def can_fail(program: Program) -> bool:
    """Whether one piece may fail where another succeeds."""
    if program.requirements or program.passthrough:
        return True
    statements, checker = checked_statements(program)
    has_tests = any(has_checks(expr) for each in statements for expr in statement_expressions(each))
    return has_tests or bool(checker.entry_guards())
