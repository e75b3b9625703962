"""The generated package behind a graph, as files that can be sent to workers."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import FunctionType
from typing import Any

from opkiln.build.loaded import restore
from opkiln.graph.pieces.manifest import Manifest, Split, Stage, Step, from_json, manifest_path

_CODE = ("__init__.py", "_runtime_*/*.py", "_ops*/*.py", "lib/*")
_WEIGHTS_INDEX = "weights/index.json"


@dataclass(frozen=True)
class Bundle:
    """`package` is the module's name on the workers. Bundles of one package differ in their weights."""

    name: str
    package: str
    files: Mapping[str, bytes]


@dataclass(frozen=True)
class Package:
    """`generated` is the graph's class, and `settings` the keywords that an instance of it holds."""

    generated: Any
    settings: Mapping[str, Any]
    folder: Path
    library: Path
    manifest: Manifest

    @staticmethod
    def of(graph: Any) -> "Package":
        """From an instance of a generated class, the class, or the function."""
        owner = graph.__globals__.get("_operation") if isinstance(graph, FunctionType) else graph
        generated = getattr(getattr(owner, "_kernels", None), "operation", None)
        if generated is None:
            raise TypeError(
                "distribute: 'graph' must be a graph of a generated package, such as kernels.Ranker(), "
                f"but is of type {type(graph).__name__}"
            )
        settings = settings_of(graph) if isinstance(graph, generated) else {}
        loader = generated._kernels.package
        folder, name = Path(loader.folder), generated.signature.name
        restore(folder)
        path = folder / manifest_path(name)
        manifest = from_json(path.read_bytes()) if path.exists() else Manifest()
        if manifest is None:
            raise RuntimeError(f"{name}: another version of opkiln built {folder}, so build it again")
        if manifest.refusal:
            raise ValueError(f"{name}: it cannot be cut at its annotations, since {manifest.refusal}")
        return Package(generated, settings, folder, Path(loader.library_path), manifest)

    @property
    def name(self) -> str:
        return str(self.generated.signature.name)

    @property
    def hosts(self) -> list[str]:
        stages = (step for step in self._steps() if isinstance(step, Stage))
        return sorted({host for host in (self.manifest.host, *(stage.host for stage in stages)) if host})

    def whole(self) -> Bundle:
        return self._bundle([self.name], ())

    def pieces(self) -> Bundle:
        """With the weights of the pieces, and not those of the whole. Sharded tables stay where they are."""
        constants = []
        for variant in self.manifest.variants:
            for step in variant.steps:
                tables = () if isinstance(step, Stage | Split) else step.sharding.tables
                values = (value for port, value in step.wiring.inputs.items() if port not in tables)
                constants += [variant.constants[value] for value in values if value in variant.constants]
        return self._bundle((step.routine.name for step in self._steps()), constants)

    def _steps(self) -> list[Step]:
        return [step for variant in self.manifest.variants for step in variant.steps]

    def _bundle(self, ops: Iterable[str], constants: Iterable[str]) -> Bundle:
        """All of the code, the weights that `ops` map, and the files of `constants`."""
        restore(self.folder)
        try:
            paths = sorted(path for pattern in _CODE for path in self.folder.glob(pattern))
            code = {path.relative_to(self.folder).as_posix(): path.read_bytes() for path in paths}
            index = self.folder / _WEIGHTS_INDEX
            mapped = json.loads(index.read_bytes()) if index.exists() else {}
            wanted = sorted({*constants, *(path for op in ops for path in mapped.get(op, ()))})
            weights = {path: (self.folder / path).read_bytes() for path in wanted}
            self.library.stat()
        except OSError as error:
            raise RuntimeError(
                f"{self.name}: {self.folder} has changed since it was imported ({error}), so import it again"
            ) from None
        package = f"opkiln_package_{_digest(b''.join(code.values()))}"
        return Bundle(f"{package}_{_digest(repr(wanted).encode())}", package, code | weights)


def settings_of(operation: Any) -> dict[str, Any]:
    return {**operation.attrs, "device": operation.device}


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
