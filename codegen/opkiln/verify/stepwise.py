"""A graph run one node at a time, for those that the reference cannot judge as a whole.

A node with `compute` is interpreted. One with only passthrough bodies is built and called by itself.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from opkiln.build.api import load_ops
from opkiln.graph.model import Call, Graph
from opkiln.graph.simplify.folding import compute_call
from opkiln.ir.guards import counted_sizes
from opkiln.ir.program import Op, Program
from opkiln.reference import Array, Budget, OverBudget, Result, Scalar, scalar, storage_dtype
from opkiln.reference.binding import Binding, bind, shape_of
from opkiln.target.devices import Device, DeviceKind
from opkiln.verify.calls import Case, named_outputs, variant_function
from opkiln.verify.examples import TOLERANCES, loosely
from opkiln.verify.subjects import Subject
from opkiln.verify.trials import Trial

_NODE_BUDGET = Budget(terms=2e9, steps=2e6)


class Stepwise:
    """`ops` are those that the graph's nodes use."""

    def __init__(self, subject: Subject, graph: Graph, ops: Mapping[str, Op]) -> None:
        self._program, self._device, self._graph, self._ops = subject.program, subject.device, graph, ops
        dtypes = {value.tensor.dtype for value in graph.values.values()}
        self._tolerance = max(TOLERANCES.get(dtype, 0.0) for dtype in dtypes)

    def judge(self, case: Case) -> Trial | None:
        """None where a node refuses the case or takes too long, or where the data decides a shape."""
        if any(counted_sizes(self._program)):
            return None
        try:
            shapes = {name: array.shape for name, array in case.inputs.items()}
            return Trial(case, self._result(case.inputs, bind(self._program, shapes, case.attrs)))
        except (IndexError, ValueError, RuntimeError, OverBudget):
            return None

    def _result(self, inputs: Mapping[str, Array], binding: Binding) -> Result:
        graph, scalars = self._graph, binding.scalars
        arrays = {name: constant.array for name, constant in graph.constants.items()}
        for port in graph.signature.inputs:
            tensor = graph.values[port.name].tensor
            given = inputs.get(port.name, np.array(port.default or 0).astype(storage_dtype(tensor.dtype)))
            whole = (binding.batch if port.batched else ()) + shape_of(port.shape, scalars)
            arrays[port.name] = np.broadcast_to(given, whole).reshape(shape_of(tensor.shape, scalars))
        for call in (node.call for node in graph.nodes):
            for name, array in self._run(call, arrays, scalars).items():
                arrays[name] = array.reshape(shape_of(graph.values[name].tensor.shape, scalars))

        outputs = {}
        for port in graph.signature.outputs:
            array = arrays[graph.outputs[port.name]]
            value = array.reshape(binding.batch + array.shape[1:]) if port.batched else array
            outputs[port.name] = loosely(value, self._program.tensors[port.name].dtype, self._tolerance)
        return Result(outputs)

    def _run(
        self, call: Call, arrays: Mapping[str, Array], scalars: Mapping[str, Scalar]
    ) -> dict[str, Array]:
        program = call.program
        if program.statements:
            return compute_call(call, arrays, scalars, budget=_NODE_BUDGET)
        inputs = {port: np.array(arrays[value]) for port, value in call.inputs.items()}
        attrs = {attr.var.name: scalar(call.arguments[attr.var], scalars) for attr in program.signature.attrs}
        returned = variant_function(program, self._package, self._device_for(program))(**inputs, **attrs)
        return {call.outputs[port]: array for port, array in named_outputs(program, returned).items()}

    def _device_for(self, program: Program) -> Device:
        devices = (self._device, *map(Device, DeviceKind))
        return next(device for device in devices if Subject(program, device).has_body)

    @cached_property
    def _package(self) -> Any:
        opaque = {
            node.op: node.call.program for node in self._graph.nodes if not node.call.program.statements
        }
        kinds = [self._device_for(program).kind for program in opaque.values()]
        # Only the forward pass runs, so the ops that they name as gradients stay out.
        return load_ops([replace(self._ops[name], gradient=None) for name in opaque], devices=kinds)
