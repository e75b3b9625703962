"""Builds a loaded package's other derivatives when they are first needed, each as a package of its own."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace

from opkiln.build.cache import UNSETTLED, Cache, Record
from opkiln.build.options import Derivative
from opkiln.build.request import Request
from opkiln.errors import BuildError
from opkiln.spec.files import SCHEDULES_SUFFIX, SpecText, spec_files


class NoDerivative(NotImplementedError):
    """The message is the reason."""


@dataclass(frozen=True)
class Origin:
    """What a package was loaded from. It does not depend on the current folder, which may change."""

    request: Request
    specs: Mapping[str, str | None]
    reads: Mapping[str, str]

    @staticmethod
    def of(request: Request, package: Record) -> "Origin":
        paths = tuple(
            replace(file, name=os.path.abspath(file)) if isinstance(file, SpecText) else os.path.abspath(file)
            for file in spec_files(request.paths)
        )
        request = replace(request, paths=paths)
        return Origin(request, _digests(request), package.reads)

    def request_for(self, derivative: Derivative, cache: Cache) -> Request:
        """The derivative of an edited spec would not be that of the op which is loaded."""
        now: dict[str, str | None] = _digests(self.request)
        changed = [file for file, seen in self.specs.items() if now.get(file) != seen]
        changed += (
            f for f, seen in self.reads.items() if UNSETTLED not in seen and cache.current_digest(f) != seen
        )
        if changed:
            raise BuildError(
                f"cannot build a derivative of `{derivative.op}`, since {changed[0]} has changed or gone"
                " since it was loaded: load it again, or load it with `derivatives` to build them at once"
            )
        planning = replace(self.request.planning, only=derivative)
        return replace(self.request, ops=(derivative.op,) if self.request.paths else (), planning=planning)


def _digests(request: Request) -> dict[str, str | None]:
    return {
        file: seen for file, seen in request.spec_digests().items() if not file.endswith(SCHEDULES_SUFFIX)
    }
