"""The sources of every kernel of a package, through the cache."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from opkiln.build.cache import Cache, key_of
from opkiln.build.options import Planning
from opkiln.build.rendering import cached_sources
from opkiln.build.request import SpecDigests, generator_digest, spec_identity
from opkiln.build.schedule_file import Entry
from opkiln.build.selection import Contents, graph_options
from opkiln.build.tuned import with_entries
from opkiln.emit.sources import Sources
from opkiln.errors import BuildError
from opkiln.graph.model import GraphOp
from opkiln.graph.plan import Options
from opkiln.ir.program import Op
from opkiln.package import kernels
from opkiln.spec.diagnostics import Diagnostic, SpecError
from opkiln.spec.files import schedules_path
from opkiln.target.devices import DeviceKind
from opkiln.target.isa import InstructionSet

WEIGHTS_INDEX = "weights/index.json"


class Kernels:
    """`origins` has the digests of the files that the ops were read from. Without it, nothing is reused.

    `tuned` has each op's entries in its schedule file. `weights` collects the digests of the weights files,
    by their path in the package.
    """

    def __init__(
        self,
        contents: Contents,
        planning: Planning,
        cache: Cache,
        origins: SpecDigests | None,
        tuned: Mapping[str, Sequence[Entry]],
    ) -> None:
        self.weights: dict[str, str] = {}
        self._mapped: dict[str, set[str]] = {}
        self._contents = contents
        self._planning = planning
        self._cache = cache
        self._origins = origins
        self._tuned = tuned
        self._written = {op.signature.name: op for op in contents.written}
        self._wholes = {piece.op.signature.name: piece.graph for piece in contents.pieces}

    def render(self, isa: InstructionSet) -> Iterator[Sources]:
        """For each op and device in turn. At the end, raises one `SpecError` with every mistake."""
        asked = graph_options(self._planning, isa)
        mistakes: list[Diagnostic] = []
        for op in self._contents.ops:
            # A piece's nodes have their devices already.
            options = replace(asked, place=()) if op.signature.name in self._wholes else asked
            try:
                if self._is_written(op):
                    kernels.check_bodies(op, options.devices, isa)
                for kind in options.devices:
                    render = partial(self._sources, op, kind, isa, options)
                    rendered = cached_sources(self._cache, self._key(op, kind, isa), render)
                    self._add_weights(op, rendered.weights)
                    yield rendered.sources
            except SpecError as error:
                mistakes += error.diagnostics
        if mistakes:
            raise SpecError(mistakes)

    def weights_index(self) -> dict[str, str]:
        """A file that says which weights each op maps, so that a cluster's worker is sent only its own."""
        index = {op: sorted(paths) for op, paths in self._mapped.items()}
        return self._cache.store_texts({WEIGHTS_INDEX: json.dumps(index, indent=1) + "\n"} if index else {})

    def _sources(self, op: Op, kind: DeviceKind, isa: InstructionSet, options: Options) -> Sources:
        tuned = with_entries(op, self._entries(op), kind, isa, options)
        return kernels.kernel_sources(tuned, kind, isa, options)

    def _entries(self, op: Op) -> Sequence[Entry]:
        return self._tuned.get(op.signature.name, ()) if self._is_written(op) else ()

    def _is_written(self, op: Op) -> bool:
        return self._written.get(op.signature.name) is op

    def _key(self, op: Op, kind: str, isa: InstructionSet) -> str | None:
        if self._origins is None:
            return None
        files = [spec_identity(file, self._origins) for file in self._files_behind(op)]
        if any(identity[-1] is None for identity in files):
            return None
        depends_on_planning = isinstance(op, GraphOp) or op.signature.name in self._wholes
        planning = self._planning.graph_identity() if depends_on_planning else None
        which = (op.signature.name, self._is_written(op), kind, isa.name)
        schedules = (
            self._origins.get(schedules_path(op.signature.location.file)) if self._entries(op) else None
        )
        return key_of("kernels", generator_digest(), files, which, planning, schedules)

    def _files_behind(self, op: Op) -> list[str]:
        if self._is_written(op):
            return files_of(op)
        if whole := self._wholes.get(op.signature.name):
            return files_of(whole)
        forward = self._written.get(op.signature.gradient_of or "")
        if forward is None or forward.gradient:
            return [*(self._origins or ()), *graph_files(op)]
        return files_of(forward) + graph_files(op)

    def _add_weights(self, op: Op, weights: Mapping[str, str]) -> None:
        for name, digest in weights.items():
            self._mapped.setdefault(op.signature.name, set()).add(name)
            if self.weights.setdefault(name, digest) != digest:
                raise BuildError(f"two kernels want different weights in {name}: this is a bug in opkiln")


def files_of(op: Op) -> list[str]:
    return [op.signature.location.file, *graph_files(op)]


def graph_files(op: Op) -> list[str]:
    """The weights and the other specs that a graph was made from."""
    return [os.path.abspath(file) for file in op.files] if isinstance(op, GraphOp) else []
