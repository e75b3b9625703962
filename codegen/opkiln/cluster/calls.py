"""What one call asks of the cluster: the steps of a graph that is cut, or else one task."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy

from opkiln.cluster.arguments import Arguments
from opkiln.cluster.attempt import Attempt, Stored
from opkiln.cluster.placement import Footprint, KeptTable, TableGroup, groups_of
from opkiln.cluster.sharded_steps import ShardedStep
from opkiln.cluster.steps import StepCall, host_worker, run_split, run_stage
from opkiln.cluster.worker import dtype_named
from opkiln.cluster.workers import Worker
from opkiln.graph.pieces.manifest import Manifest, Routine, Split, Stage
from opkiln.reference import scalar

Assignment = Mapping[TableGroup, Sequence[Worker]]


class WholeCall:
    def __init__(self, arguments: Arguments, manifest: Manifest) -> None:
        self._arguments, self._manifest = arguments, manifest

    def footprints(self) -> dict[TableGroup, Footprint]:
        return {}

    def run(self, attempt: Attempt, assigned: Assignment) -> dict[str, Any]:
        signature, host = self._arguments.signature, self._manifest.host
        routine = Routine(
            signature.name,
            f"{signature.name}: ",
            tuple(port.name for port in signature.inputs),
            tuple(port.name for port in signature.written),
            {port.name: port.updates for port in signature.written if port.updates},
            {},
        )
        worker = host_worker(host, attempt) if host else None
        if self._manifest.has_effects:
            attempt.has_had_effects, worker = True, worker or attempt.next_worker()
        attempt.begin_step()
        outputs = attempt.run(routine, self._arguments.inputs, self._arguments.settings, on=worker)
        attempt.finish()
        return dict(zip(outputs, attempt.fetch(list(outputs.values())), strict=True))


class CutCall:
    """`owner` and `folder` tell the workers whose shards these are, and where to read them."""

    def __init__(self, arguments: Arguments, manifest: Manifest, owner: str, folder: str) -> None:
        self._variant = variant = arguments.variant(manifest)
        self._given, self._sizes = arguments.for_pieces(manifest, variant)
        for name, path in variant.constants.items():
            tensor = variant.values[name]
            self._given[name] = Stored(path, str(tensor.dtype), self._sizes.shape(tensor.shape))
        self._groups = groups_of(variant)
        self._device, self._owner, self._folder = arguments.settings["device"], owner, folder

    def footprints(self) -> dict[TableGroup, Footprint]:
        footprints = {}
        for number, group in self._groups.items():
            step = self._variant.steps[number]
            assert not isinstance(step, Stage | Split)
            scalars = {
                name: scalar(value, self._sizes.scalars) for name, value in step.wiring.scalars.items()
            }
            tables = [self._given.get(origin) for origin in sorted(group.origins)]
            stored = {
                table.identity: math.prod(table.shape) * dtype_named(table.dtype).itemsize
                for table in tables
                if isinstance(table, Stored)
            }
            kept = [table for table in tables if isinstance(table, KeptTable)]
            footprints[group] = Footprint(int(scalar(step.sharding.rows, scalars)), stored, kept)
        return footprints

    def run(self, attempt: Attempt, assigned: Assignment) -> dict[str, Any]:
        variant, values = self._variant, dict(self._given)
        for number, step in enumerate(variant.steps):
            call = StepCall.of(step.wiring, attempt, values, variant, self._sizes, self._device)
            if isinstance(step, Stage):
                outputs = run_stage(step, call)
            elif isinstance(step, Split):
                outputs = run_split(step, call)
            else:
                outputs = ShardedStep(call, assigned[self._groups[number]], self._owner, self._folder).run(
                    step
                )
            values |= {value: outputs[port] for port, value in step.wiring.outputs.items()}
        attempt.finish()

        wanted = [values[value] for value in variant.outputs.values()]
        # An input that is also a result is copied, before another result can overwrite it.
        wanted = [numpy.array(value) if isinstance(value, numpy.ndarray) else value for value in wanted]
        return dict(zip(variant.outputs, attempt.fetch(wanted), strict=True))
