"""ONNX's standard backend interface: `prepare(model, "CPU").run(inputs)`.

A model is imported and built like any other, in the cache. Where the values of some inputs decide ranks or
axes, the build waits for `run`, and there is one for each set of those values.
"""

import ctypes.util
import hashlib
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend.base import BackendRep, namedtupledict

from opkiln.build.api import load
from opkiln.build.eviction import disk_usage, opened_cache
from opkiln.build.nvcc import Nvcc
from opkiln.errors import BuildError
from opkiln.onnx.convert import convert
from opkiln.onnx.documents import specs_of
from opkiln.onnx.draft import SHAPE_ELEMENTS, Array, Draft
from opkiln.onnx.errors import ModelError
from opkiln.onnx.files import write_specs
from opkiln.onnx.interface import call_inputs
from opkiln.onnx.narrow import NARROW_TYPES
from opkiln.onnx.sizes import Size
from opkiln.onnx.writing import spec_text
from opkiln.settings import cache_folder

__all__ = ["Prepared", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]

Arrays = Mapping[str, Array]
Kernel = Callable[..., Any]


class Prepared(BackendRep):
    """Raises `ModelError` at once for each problem that does not depend on the inputs."""

    def __init__(self, model: onnx.ModelProto, device: str = "CPU") -> None:
        self._model, self._device = model, device
        self._inputs = [value.name for value in call_inputs(model.graph)]
        self._results = namedtupledict("Outputs", [value.name for value in model.graph.output])
        self._kernels: dict[object, Kernel] = {}
        self._deciding = frozenset[str]()
        self._general: Draft | None = None
        try:
            self._general = convert(model)
        except ModelError as error:
            self._deciding = _deciding_inputs(error)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` is a sequence in the model's order, a mapping by name, or a single array."""
        arrays = self.arrays(inputs)
        kernel = self._kernels.get(self._key(arrays)) or self.build(arrays)
        try:
            return self.call(kernel, arrays)
        except ValueError as refusal:
            if self._general is None:
                raise
            return self.call(self._exact_kernel(arrays, refusal), arrays)

    def _exact_kernel(self, arrays: Arrays, refusal: ValueError) -> Kernel:
        """For shapes that ONNX allows and the general build refuses, as when a size of 1 stretches."""
        shapes = {name: array.shape for name, array in arrays.items()}
        assert self._general is not None
        values = {n: arrays[n] for n in self._general.deciding_inputs if arrays[n].size <= SHAPE_ELEMENTS}
        key = (*shapes.values(), *(array.tobytes() for array in values.values()))
        if key not in self._kernels:
            if not _fit(self._general, shapes):
                raise refusal
            try:
                draft = convert(self._model, shapes=shapes, values=values)
            except ModelError:
                raise refusal from None
            self._kernels[key] = load_drafts({"onnx_model": draft}, self._device)["onnx_model"]
        return self._kernels[key]

    def arrays(self, inputs: Any) -> dict[str, Array]:
        if not isinstance(inputs, Mapping):
            listed = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(listed) != len(self._inputs):
                raise TypeError(f"the model takes the inputs {self._inputs}, but {len(listed)} came")
            inputs = dict(zip(self._inputs, listed, strict=True))
        if inputs.keys() != set(self._inputs):
            raise TypeError(f"the model takes the inputs {self._inputs}, not {list(inputs)}")
        return {name: np.asarray(inputs[name]) for name in self._inputs}

    @property
    def is_general(self) -> bool:
        """Whether one build serves all inputs."""
        return self._general is not None

    def draft(self, arrays: Arrays) -> Draft:
        """The model as these inputs need it. Each value that is fixed may show that another must be."""
        if self._general is not None:
            return self._general
        shapes = {name: array.shape for name, array in arrays.items()}
        while True:
            values = {name: arrays[name] for name in self._deciding if arrays[name].size <= SHAPE_ELEMENTS}
            try:
                return convert(self._model, shapes=shapes, values=values)
            except ModelError as error:
                if (deciding := _deciding_inputs(error)) <= self._deciding:
                    raise
                self._deciding |= deciding

    def build(self, arrays: Arrays) -> Kernel:
        kernel = load_drafts({"onnx_model": self.draft(arrays)}, self._device)["onnx_model"]
        self._kernels[self._key(arrays)] = kernel
        return kernel

    def call(self, kernel: Kernel, arrays: Arrays) -> tuple[Any, ...]:
        graph = self._model.graph
        given = zip(arrays.values(), map(_narrow_type, call_inputs(graph)), strict=True)
        results = kernel(*(x.astype(NARROW_TYPES[narrow].byte.value) if narrow else x for x, narrow in given))
        made = zip(
            results if isinstance(results, tuple) else [results], map(_narrow_type, graph.output), strict=True
        )
        return self._results(
            *(np.asarray(y, helper.tensor_dtype_to_np_dtype(n) if n else None) for y, n in made)
        )

    def _key(self, arrays: Arrays) -> object:
        if self._general is not None:
            return None
        return tuple((x.shape, x.tobytes() if name in self._deciding else None) for name, x in arrays.items())


def _narrow_type(value: onnx.ValueInfoProto) -> int | None:
    """Kernels take and give such integers as bytes."""
    element_type: int = value.type.tensor_type.elem_type
    return element_type if element_type in NARROW_TYPES else None


def _fit(draft: Draft, shapes: Mapping[str, tuple[int, ...]]) -> bool:
    """Whether the shapes have the ranks and the fixed sizes that the model declares."""
    return all(
        x.rank == len(shapes[name])
        and all(
            isinstance(size, Size) or size == given for size, given in zip(x.shape, shapes[name], strict=True)
        )
        for name, x in draft.inputs.items()
    )


def _deciding_inputs(error: ModelError) -> frozenset[str]:
    """Raises what is left of the error once a call's shapes and values are known."""
    if lasting := [problem for problem in error.problems if problem.needs is None]:
        raise ModelError("cannot import the model:", lasting) from None
    if not error.problems:
        raise error
    return frozenset[str]().union(*(problem.needs or () for problem in error.problems))


def load_drafts(drafts: Mapping[str, Draft], device: str = "CPU") -> dict[str, Kernel]:
    """Builds graphs into one package. The folder is named after its contents, so that the build is cached."""
    all_specs = [specs_of(draft, name) for name, draft in drafts.items()]
    digest = hashlib.sha256()
    for specs in all_specs:
        digest.update(spec_text(specs).encode())
        for array in specs.weights.values():
            digest.update(array.tobytes())
    folder = cache_folder() / "onnx" / digest.hexdigest()[:20]
    device = device.lower()
    with opened_cache() as cache:
        cache.use_folder(folder)
        for specs in all_specs:
            write_specs(specs, folder)
        cache.count(disk_usage(folder))
        package = load(folder, devices=[device.partition(":")[0]], ops=list(drafts))
    functions = {name: getattr(package, name) for name in drafts}
    return (
        functions if device == "cpu" else {name: partial(f, device=device) for name, f in functions.items()}
    )


def supports_device(device: str) -> bool:
    """`CPU`, and `CUDA` or `CUDA:1` where its compiler and its driver are installed."""
    if not re.fullmatch(r"CUDA(:\d+)?", device):
        return device == "CPU"
    try:
        Nvcc.find()
    except BuildError:
        return False
    return ctypes.util.find_library("cuda") is not None


def is_compatible(model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
    try:
        Prepared(model, device)
    except ModelError:
        return False
    return supports_device(device)


def prepare(model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> Prepared:
    if not supports_device(device):
        raise ValueError(
            f"the device {device!r} is not available: use 'CPU', or 'CUDA' with nvcc and a driver"
        )
    prepared = Prepared(model, device)
    if prepared.is_general:
        prepared.build({})
    return prepared


def run_model(model: onnx.ModelProto, inputs: Any, device: str = "CPU", **kwargs: Any) -> tuple[Any, ...]:
    return prepare(model, device, **kwargs).run(inputs)


def run_node(
    node: onnx.NodeProto,
    inputs: Sequence[Any] | Mapping[str, Any],
    device: str = "CPU",
    outputs_info: object = None,
    *,
    opset_version: int | None = None,
    **kwargs: Any,
) -> tuple[Any, ...]:
    """Runs one node, by default of the newest opset. The outputs' types are inferred."""
    if not isinstance(inputs, Mapping):
        inputs = dict(zip(filter(None, node.input), inputs, strict=True))
    arrays = {name: np.asarray(array) for name, array in inputs.items()}
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for name, array in arrays.items()
    ]
    outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
    opset = helper.make_opsetid(node.domain, opset_version or onnx.defs.onnx_opset_version())
    model = helper.make_model(helper.make_graph([node], "node", declared, outputs), opset_imports=[opset])
    return run_model(onnx.shape_inference.infer_shapes(model), arrays, device, **kwargs)
