"""From drafts to statements that each make tensors of their own.

In a draft, tensors and locals are mutable. Here a tensor that is written again gets a new version, and a
local whose value leaves a statement does so in a tensor. A loop that sets such a local copies it into a
variable first and stores it last, so that its iterations touch no memory for it.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from opkiln.ir.dependence import all_reads
from opkiln.ir.expressions import BATCH_INDEX, BATCH_SIZE, ONE, ZERO, Expr, Load, Range, Var
from opkiln.ir.liveness import Liveness, live_statements
from opkiln.ir.names import NameSupply
from opkiln.ir.program import Tensor
from opkiln.ir.renaming import Substitution
from opkiln.ir.statements import Assign, Carried, Define, For, Loop, Source, Step, Store
from opkiln.ir.traverse import free_vars, tensors_written

EVERY_POSITION = Range(BATCH_INDEX, ZERO, BATCH_SIZE, ONE)


def single_assignment(
    drafts: Sequence[Define | Loop],
    declared: Mapping[str, Tensor],
    names: NameSupply,
    initial: Mapping[str, str] | None = None,
) -> tuple[tuple[Define | Loop, ...], dict[str, Tensor]]:
    """`initial` names the tensor that holds the values of each before the first draft."""
    versions = _Versions(drafts, declared, names, dict(initial or {}))
    statements = tuple(
        versions.define(draft) if isinstance(draft, Define) else versions.loop(draft, liveness)
        for draft, liveness in live_statements(drafts)
    )
    return statements, versions.tensors


def _in_order(variables: frozenset[Var]) -> list[Var]:
    return sorted(variables, key=lambda var: var.name)


class _Versions:
    def __init__(
        self,
        drafts: Sequence[Define | Loop],
        declared: Mapping[str, Tensor],
        names: NameSupply,
        current: dict[str, str],
    ) -> None:
        self.tensors = dict(declared)
        self._names, self._current = names, current
        self._writes_left = Counter(name for draft in drafts for name in tensors_written(draft))
        self._stored: dict[Var, Load] = {}
        self._claimed: set[Var] = set()

    def define(self, draft: Define) -> Define:
        # A redefinition reads the earlier version, and a recurrence the one that it makes.
        earlier = self._current.get(draft.target)
        target = self._next_version(draft.target)
        value = Substitution(self._stored, {**self._current, draft.target: earlier or target}).expr(
            draft.value
        )
        return replace(draft, target=target, value=value)

    def loop(self, draft: Loop, liveness: Liveness) -> Define | Loop:
        match draft.body:
            case (Assign(var, value),) if not draft.carried:
                value = Substitution(self._stored, self._current).expr(value)
                return self._define_local(var, value, draft.source)

        carried = []
        for entry in draft.carried:
            initial = self._current.get(entry.tensor, entry.initial)
            carried.append(Carried(self._next_version(entry.tensor), initial))
        own = {var: Var(self._claim(var), var.dtype) for var in _in_order(liveness.assigned)}
        body: list[Step] = [
            Assign(own[var], self._stored[var]) for var in _in_order(liveness.live_in & liveness.assigned)
        ]
        body += Substitution({**self._stored, **own}, self._current).steps(draft.body)

        batched = BATCH_INDEX in all_reads(body)
        for var in _in_order(liveness.live_out):
            element = self._store_local(var, batched=batched)
            carried.append(Carried(element.tensor, None))
            body.append(Store(element.tensor, element.indices, own[var], draft.source.location))
        return Loop(
            tuple(carried), (For(EVERY_POSITION, tuple(body)),) if batched else tuple(body), draft.source
        )

    def _define_local(self, var: Var, value: Expr, source: Source) -> Define:
        batched = BATCH_INDEX in free_vars(value)
        return Define(self._store_local(var, batched=batched).tensor, (BATCH_INDEX,) * batched, value, source)

    def _store_local(self, var: Var, *, batched: bool) -> Load:
        name = self._claim(var)
        self.tensors[name] = Tensor(name, var.dtype, (BATCH_SIZE,) * batched)
        self._stored[var] = Load(name, (BATCH_INDEX,) * batched, var.dtype)
        return self._stored[var]

    def _claim(self, var: Var) -> str:
        """The local's own name the first time, and a new one after that."""
        if var in self._claimed:
            return self._names.written(var.name)
        self._claimed.add(var)
        return var.name

    def _next_version(self, tensor: str) -> str:
        self._writes_left[tensor] -= 1
        name = self._names.version(tensor) if self._writes_left[tensor] else tensor
        self.tensors[name] = replace(self.tensors[tensor], name=name)
        self._current[tensor] = name
        return name
