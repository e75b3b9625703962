"""What the passes over one program share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Self

from opkiln.ir.expressions import Expr, Var
from opkiln.ir.facts import Facts
from opkiln.ir.names import NameSupply
from opkiln.ir.program import Program, Tensor
from opkiln.ir.schedule import Option, Schedule
from opkiln.spec.dtypes import DType

# Is shown the name of each pass, and the IR after it.
Observer = Callable[[str, object], None]


def unobserved(name: str, ir: object) -> None:
    pass


@dataclass
class Context:
    """`derived` are sizes that passes made up, each in terms of earlier ones.

    `choices` are those made so far, by `schedule` or by default, and `reasons` explain some to the user.
    """

    program: Program
    facts: Facts
    fresh: NameSupply
    tensors: dict[str, Tensor]
    derived: dict[Var, Expr] = field(default_factory=dict)
    untiled: set[str] = field(default_factory=set)  # contractions that stay plain loops
    pinned: set[str] = field(default_factory=set)  # workspaces that must not be inlined
    schedule: Schedule = field(default_factory=Schedule)
    choices: dict[str, bool | int | str] = field(default_factory=dict)
    reasons: dict[str | Var, str] = field(default_factory=dict)
    observe: Observer = unobserved

    @classmethod
    def of(cls, program: Program) -> Self:
        return cls(program, Facts.of(program), NameSupply(program.names), dict(program.tensors))

    @property
    def results(self) -> set[str]:
        """The tensors that the caller receives."""
        signature = self.program.signature
        return {port.name for port in signature.outputs} | (self.tensors.keys() & set(signature.sizes))

    def decide(self, kind: str, subject: str, options: Sequence[Option], default: Option) -> Option:
        """Every choice among legal `options` goes through here."""
        keys = (f"{kind} {subject}{f' #{n}' if n > 1 else ''}" for n in count(1))
        key = next(key for key in keys if key not in self.choices)
        self.choices[key] = chosen = self.schedule.pick(key, options, default)
        return chosen

    def wants(self, kind: str, subject: str, default: bool = True) -> bool:
        return self.decide(kind, subject, (False, True), default)

    def derive(self, hint: str, value: Expr) -> Var:
        var = self.fresh.var(hint, value.dtype)
        self.derived[var] = value
        self.facts = self.facts.with_symbols(var)
        return var

    def new_tensor(self, hint: str, dtype: DType, shape: tuple[Expr, ...]) -> Tensor:
        tensor = Tensor(self.fresh.name(hint), dtype, shape)
        self.tensors[tensor.name] = tensor
        return tensor
