"""A picture of a graph's plan."""

from collections.abc import Sequence
from typing import Literal

import graphviz  # type: ignore[import-untyped]

from opkiln.errors import BuildError
from opkiln.graph.draw.picture import picture
from opkiln.graph.model import GraphOp
from opkiln.graph.plan import Options
from opkiln.graph.planning import plan_graph
from opkiln.target.devices import Device


def draw(op: GraphOp, options: Options, home: Device, format: Literal["svg", "dot"]) -> str:
    """Of a graph with several variants, this shows the first."""
    return draw_together([(op, options, home)], format)


def draw_together(graphs: Sequence[tuple[GraphOp, Options, Device]], format: Literal["svg", "dot"]) -> str:
    drawing = picture(
        [(plan_graph(op.graphs[0], options, home), op.programs[0].label) for op, options, home in graphs]
    )
    if format == "dot":
        return str(drawing.source)
    try:
        return str(drawing.pipe(format="svg", encoding="utf-8", quiet=True))
    except graphviz.ExecutableNotFound:
        raise BuildError(
            "drawing SVG needs the `dot` program: install Graphviz, or write a .dot file"
        ) from None
    except graphviz.CalledProcessError as error:
        raise BuildError(f"Graphviz could not lay out {drawing.name}: {error.stderr.strip()}") from None
