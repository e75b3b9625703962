"""Loading a package's binding, the best of its libraries, and each op when it is first used."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from importlib.machinery import ExtensionFileLoader, ModuleSpec
from typing import TYPE_CHECKING, Any

from .preloading import preload
from .threads import thread_limit

if TYPE_CHECKING:
    from .kernels import Kernels
    from .operation import Operation


class Package:
    """One build of a package. Its ops are the modules of the subpackage `ops_package`, in `ops_folder`.

    `libraries` holds `(path, CPU features)`, the best first, and `ops` has the class of each op.
    The names of `internal_ops` are not exported: they are in no listing.
    `no_gradient` says why an op has none, and is None in a package without gradients.
    It has all other derivatives up to the order `derivatives`, but for those in `no_derivative`.
    """

    def __init__(
        self,
        ops_package: str,
        ops_folder: str,
        binding: str,
        libraries: Sequence[tuple[str, Sequence[str]]],
        ops: Mapping[str, str],
        internal_ops: Mapping[str, str] | None = None,
        no_gradient: Mapping[str, str] | None = None,
        derivatives: int = 0,
        no_derivative: Mapping[str, str] | None = None,
    ) -> None:
        self._ops_package = ops_package
        self._name, _, self.digest = ops_package.rpartition("._ops_")
        self.has_gradients = no_gradient is not None
        self.no_gradient = no_gradient or {}
        self._order, self._no_derivative = derivatives, no_derivative or {}
        self._derivatives: dict[str, Kernels] = {}
        # `opkiln.load` sets this. It builds a package of one derivative, or raises with a reason.
        self.derive: Callable[[str, int, bool], Package] | None = None
        self.folder = os.path.dirname(os.path.abspath(ops_folder))
        self.binding = self._load_binding(binding)
        # A partial copy, such as a cluster's worker gets, has only the weights of the ops that it uses.
        self._is_partial = os.path.exists(os.path.join(self.folder, "partial"))
        self._mapped: set[str] = set()
        self.library_path = os.path.join(self.folder, self._best_library(libraries))
        self.library = self._open_library()
        table = self.binding.ffi.cast("ok_library *", self.library)
        table.set_thread_limit(thread_limit(table.count_cores()))
        self.device_calls = table.devices
        self.binding.share_device_pools(self.library)

        every_op = {**ops, **(internal_ops or {})}
        self._ops = ops
        self._modules = {name: op for op, cls in every_op.items() for name in (op, cls)}
        self._exported = {*ops, *ops.values()}
        preload(os.path.dirname(__file__))
        if (present := preload(ops_folder)) and (missing := every_op.keys() - present):
            raise self._damaged(f"{ops_folder} has no {min(missing)}.py")

    def export(self, namespace: dict[str, Any]) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
        """The `__getattr__` and `__dir__` of the package whose globals are `namespace`."""
        for name in namespace.get("__all__", ()):  # left by the build before, if this is a reload
            namespace.pop(name, None)

        def get(name: str) -> Any:
            if name not in self._modules:
                if name == "release_memory":
                    return self._release_memory
                raise self._missing(name, asker=sys._getframe(1).f_code.co_name)
            if name in self._exported:
                namespace[name] = self.find(name)
            return self.find(name)

        return get, lambda: sorted({*namespace, *self._exported})

    def find(self, name: str) -> Any:
        """The function or class of any op, even an internal one; or None."""
        if name not in self._modules:
            return None
        return getattr(import_module(f"{self._ops_package}.{self._modules[name]}"), name)

    def kernels_of(self, op: str) -> "Kernels":
        kernels: Kernels = import_module(f"{self._ops_package}.{op}")._kernels
        return kernels

    def is_internal(self, op: str) -> bool:
        return op in self._modules and op not in self._exported

    def why_no_gradient(self, op: str) -> str:
        if not self.has_gradients:
            reason = "the package was built without gradients (build it with --gradients, or gradients=True)"
        elif self.kernels_of(op).signature.gradient_of:
            reason = "it is one itself, which only torch and JAX differentiate"
        else:
            reason = self.no_gradient.get(op, "none was derived")
        return f"{op} has no gradient: {reason}"

    def derivative_of(self, op: "Kernels", tangents: int, is_gradient: bool) -> "Kernels":
        """The one that takes `tangents` tangents of each float input. Raises NotImplementedError."""
        own = op.signature.name
        if not tangents and op.gradient:
            return op.gradient.kernels
        if not (tangents and self.has_gradients):
            raise NotImplementedError(self.why_no_gradient(own))
        name = f"{own}_jvp{tangents if tangents > 1 else ''}{'_grad' * is_gradient}"
        if name not in self._derivatives:
            order = tangents + is_gradient
            try:
                kernels = self._holder(name, own, tangents, is_gradient).kernels_of(name)
            except NotImplementedError as reason:
                what = "forward mode" if order == 1 else f"derivative of order {order}"
                raise NotImplementedError(f"{own} has no {what}: {reason}") from None
            kernels.belongs_to(op, tangents, is_gradient)
            self._derivatives[name] = kernels
        return self._derivatives[name]

    def _holder(self, name: str, op: str, tangents: int, is_gradient: bool) -> "Package":
        order = tangents + is_gradient
        if self.is_internal(op):
            raise NotImplementedError("it is internal to the package")
        if order <= self._order and name not in self._no_derivative:
            return self
        if self.derive:
            return self.derive(op, tangents, is_gradient)
        option = f"--derivatives {order}, or derivatives={order}"
        raise NotImplementedError(
            self._no_derivative.get(name, f"the package was built without it (build it with {option})")
        )

    def attach(
        self,
        function: Callable[..., Any],
        operation: "type[Operation]",
        keywords: tuple[str, ...],
        result_lengths: Any,
    ) -> "Kernels":
        """Connects an op to its kernels, and has it pickle by a name that outlasts this build."""
        from .kernels import Kernels

        for public in (function, operation, getattr(operation, "Outputs", operation)):
            public.__module__ = self._name
        operation._kernels = Kernels(self, operation, keywords, result_lengths)
        return operation._kernels

    def open_op(self, name: str, *details: Any) -> Any:
        """The binding's functions for one op."""
        needs_weights = self._is_partial and name not in self._mapped
        folder = os.fsencode(self.folder) if needs_weights else b""
        entry = self.binding.open_op(self.library, name, *details, folder)
        self._mapped.add(name)
        return entry

    def _missing(self, name: str, asker: str) -> Exception:
        message = f"module {self._name!r} has no attribute {name!r}"
        for op, cls in self._ops.items():
            if name in (f"{op}_grad", f"{cls}Grad"):
                message += f", since {self.why_no_gradient(op)}"
                # `from package import name` would put its own words in place of an AttributeError's.
                if asker == "_handle_fromlist":
                    return ImportError(message, name=self._name)
        return AttributeError(message, name=name)

    def _release_memory(self) -> int:
        return int(self.binding.release_memory())

    def _damaged(self, cause: object) -> ImportError:
        return ImportError(f"{self._name} cannot be loaded here, so build it again: {cause}", name=self._name)

    def _load_binding(self, path: str) -> Any:
        """By path, and out of `sys.modules`: one process can hold many packages, and many builds of one."""
        if "t" in sys.abiflags:  # its objects have another layout, so the binding would crash
            raise ImportError(f"{self._name} does not support free-threaded Python", name=self._name)
        name = f"{self._name}._binding"
        loader = ExtensionFileLoader(name, os.path.join(self.folder, path))
        try:
            return loader.create_module(ModuleSpec(name, loader, origin=loader.path))
        except ModuleNotFoundError as error:
            raise ImportError(f"{self._name} needs NumPy and cffi: {error}", name=self._name) from None
        except ImportError as error:
            raise self._damaged(error) from error
        finally:
            for entry in (name, f"{name}.lib", "_binding.lib"):
                sys.modules.pop(entry, None)

    def _best_library(self, libraries: Sequence[tuple[str, Sequence[str]]]) -> str:
        missing: list[str] = []
        for path, features in libraries:
            missing = [name for name in features if not self.binding.lib.ok_cpu_supports(name.encode())]
            if not missing:
                return path
        raise ImportError(
            f"{self._name} was built for a newer CPU: this one lacks {', '.join(missing)}. "
            "Build it again on this machine, or with --portable",
            name=self._name,
        )

    def _open_library(self) -> int:
        ffi = self.binding.ffi
        error = ffi.new("char[]", 4096)
        full_path = os.fsencode(self.library_path)
        folder = b"" if self._is_partial else os.fsencode(self.folder)
        library = self.binding.lib.ok_open_library(full_path, folder, error, len(error))
        if library == ffi.NULL:
            raise self._damaged(os.fsdecode(ffi.string(error)))
        return int(ffi.cast("uintptr_t", library))
