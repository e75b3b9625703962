"""Where a node's op is found: among the specs being built, and then in the standard library."""

import re
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from opkiln.errors import compiling
from opkiln.frontend.mistakes import Abandoned, Reporter
from opkiln.frontend.ops import lower_op
from opkiln.ir.program import Op
from opkiln.resources import STANDARD_LIBRARY
from opkiln.spec import read_specs
from opkiln.spec.diagnostics import Diagnostic
from opkiln.spec.files import spec_files
from opkiln.spec.graph_model import GraphSpec
from opkiln.spec.limits import MAX_GRAPH_NESTING
from opkiln.spec.model import OpSpec, SpecSet, Text

_DEFINITION = re.compile(r"^(?:op|graph): *(\w+)", re.MULTILINE)


class Library:
    """Lowers each spec once, when it is first needed."""

    def __init__(
        self, specs: SpecSet, lower_graph: "Callable[[GraphSpec, Library, Reporter], Op | None]"
    ) -> None:
        self.diagnostics: list[Diagnostic] = []
        self._lower_graph = lower_graph
        self._specs = {spec.name.value: spec for spec in reversed(specs.ops)}
        self._unreadable = _with_mistakes(specs)
        self._lowered: dict[int, Op | None] = {}
        self._open: list[str] = []  # the graphs that are being lowered, outermost first

    @property
    def names(self) -> set[str]:
        return {*self._specs, *self._standard}

    def __contains__(self, name: str) -> bool:
        return name in self._specs or name in self._standard

    def lower(self, spec: OpSpec) -> Op | None:
        """None if it has a mistake, which is then among the diagnostics."""
        if id(spec) not in self._lowered:
            reporter = Reporter()
            self._open.append(spec.name.value)
            with compiling(spec.name.value):
                op = (
                    self._lower_graph(spec, self, reporter)
                    if isinstance(spec, GraphSpec)
                    else lower_op(spec, reporter)
                )
            self._open.pop()
            self.diagnostics += reporter.diagnostics
            self._lowered[id(spec)] = None if reporter.found or id(spec) in self._unreadable else op
        return self._lowered[id(spec)]

    def use(self, name: Text, reporter: Reporter) -> Op:
        """The op of a node. `name` is in the library."""
        if name.value in self._open:
            chain = " -> ".join([*self._open[self._open.index(name.value) :], name.value])
            fix = "a graph cannot be recursive; use another op here"
            if name.value in self._standard:
                fix = f"to use the standard library's `{name}`, give your graph another name"
            reporter.fail(name.location, f"the graph `{name}` contains itself: {chain}", fix)
        if len(self._open) > MAX_GRAPH_NESTING:
            message = f"graphs are nested deeper than the limit of {MAX_GRAPH_NESTING} levels"
            reporter.fail(name.location, message, "write the nodes of some inner graphs out")
        spec = self._spec(name.value)
        op = self.lower(spec) if spec else None
        if op is None:
            raise Abandoned
        return op

    def gradient_of(self, op: Op) -> Op | None:
        """What its `gradient` key names, unless that is made of a graph which is still being lowered."""
        pending, seen = [op.gradient] if op.gradient else [], set()
        while pending:
            spec = self._spec(name := pending.pop())
            if name in self._open:
                return None
            if name not in seen and isinstance(spec, GraphSpec):
                seen.add(name)
                pending += (node.op.value for node in spec.nodes if node.op)
        spec = self._spec(op.gradient) if op.gradient else None
        return self.lower(spec) if spec else None

    def _spec(self, name: str) -> OpSpec | None:
        if name not in self._specs and name in self._standard:
            specs = read_specs([self._standard[name]])
            self.diagnostics += specs.diagnostics
            self._unreadable |= _with_mistakes(specs)
            for spec in specs.ops:
                self._specs.setdefault(spec.name.value, spec)
        return self._specs.get(name)

    @cached_property
    def _standard(self) -> dict[str, Path]:
        """The file of each name. Searching the text is far quicker than reading it as YAML."""
        files = filter(Path.is_file, map(Path, spec_files([STANDARD_LIBRARY])))
        return {name: file for file in files for name in _DEFINITION.findall(file.read_text("utf-8"))}


def _with_mistakes(specs: SpecSet) -> set[int]:
    """The `id` of each spec that a diagnostic points into."""
    ids: set[int] = set()
    for diagnostic in specs.diagnostics:
        place = diagnostic.location
        in_file = [spec for spec in specs.ops if spec.location.file == place.file]
        started = [spec for spec in in_file if spec.location.line <= place.line]
        ids.update(id(spec) for spec in started[-1:] or in_file[:1])
    return ids
