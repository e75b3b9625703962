"""The commands and their options. Each imports what it needs, so that a no-change build starts quickly."""

import json
import shlex
import time
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from opkiln.build import api
from opkiln.build.options import Planning
from opkiln.cli.words import ops_and_graphs

app = typer.Typer(
    help="Compile tensor ops written in YAML into fast, importable Python packages.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Paths = Annotated[list[str], typer.Argument(metavar="PATH...", help="Spec files, or folders of them.")]
Ops = Annotated[
    list[str] | None, typer.Option("--op", metavar="NAME", help="Only this op or graph. May be repeated.")
]
NeededDevices = Annotated[
    str | None,
    typer.Option("--device", metavar="LIST", help="Any of cpu,cuda,opencl. By default, those needed."),
]
Devices = Annotated[str, typer.Option("--device", metavar="LIST", help="Any of cpu,cuda,opencl.")]
Isa = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="avx512, avx2, neon or generic, in place of this CPU's best."),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Gradients = Annotated[
    bool, typer.Option("--gradients", help="Add NAME_grad for each op that has a gradient.")
]
Derivatives = Annotated[
    int,
    typer.Option(metavar="ORDER", help="Add gradients, and forward and reverse mode up to this order."),
]
Place = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME=DEVICE", help="Put a graph's component or node on a device. May be repeated."),
]
Fuse = Annotated[bool, typer.Option("--fuse/--no-fuse", help="Whether a graph's nodes may share kernels.")]


class Emit(StrEnum):
    PYTHON = "python"
    C = "c"


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"opkiln {version('opkiln')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Holds the options that come before a command."""


@app.command()
def check(
    paths: Paths,
    device: NeededDevices = None,
    gradients: Gradients = False,
    derivatives: Derivatives = 0,
    place: Place = None,
    isa: Isa = None,
) -> None:
    """Report every mistake in the specs, without compiling."""
    from opkiln.cli.plans import check_specs
    from opkiln.graph.model import GraphOp

    ops = check_specs(paths, isa, device, place, gradients, derivatives)
    print(f"No mistakes in {ops_and_graphs(len(ops), sum(isinstance(op, GraphOp) for op in ops))}.")


@app.command()
def build(
    paths: Paths,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The package's folder.")],
    device: Devices = "cpu",
    gradients: Gradients = False,
    derivatives: Derivatives = 0,
    portable: Annotated[
        bool, typer.Option("--portable", help="Build every instruction set, and pick one at import.")
    ] = False,
    isa: Isa = None,
    op: Ops = None,
    place: Place = None,
    fuse: Fuse = True,
    cuda_arch: Annotated[
        str | None,
        typer.Option(metavar="LIST", help="Such as sm_80,sm_90. By default, the GPUs here, else sm_80."),
    ] = None,
    emit: Annotated[
        Emit, typer.Option(help="A Python package, or C sources with a header and a Makefile.")
    ] = Emit.PYTHON,
    force: Annotated[
        bool, typer.Option("--force", help="Overwrite generated files even where they have been edited.")
    ] = False,
) -> None:
    """Compile the specs into a self-contained Python package, or write them as C."""
    started = time.perf_counter()
    built = api.build(
        paths,
        output,
        devices=device,
        gradients=gradients,
        derivatives=derivatives,
        portable=portable,
        isa=isa,
        ops=op or (),
        place=place,
        fuse=fuse,
        cuda_arch=cuda_arch,
        emit=emit.value,
        force=force,
    )
    targets = [name for kind in built.devices for name in (built.isas if kind == "cpu" else [kind])]
    contents = f"{ops_and_graphs(len(built.ops), len(built.graphs))} for {', '.join(targets)}"
    if not built.changed:
        print(f"{output} is up to date: {contents}.")
    elif emit is Emit.C:
        print(f"Wrote {contents} into {output}. Next: make -C {shlex.quote(str(output))}")
    else:
        print(f"Built {contents} into {output} in {time.perf_counter() - started:.1f} s.")


@app.command()
def verify(
    paths: Paths,
    device: Devices = "cpu",
    gradients: Annotated[
        bool, typer.Option("--gradients", help="Also check each derived gradient by finite differences.")
    ] = False,
    derivatives: Annotated[
        int, typer.Option(metavar="ORDER", help="As --gradients, for both modes up to this order.")
    ] = 0,
    isa: Isa = None,
    op: Ops = None,
    place: Place = None,
    fuse: Fuse = True,
    seed: Annotated[int, typer.Option(help="Which random inputs to draw.")] = 0,
) -> None:
    """Check the compiled kernels against the reference evaluator and the specs' examples."""
    from opkiln.cli.loading import Selection
    from opkiln.cli.verdicts import report_verdicts

    if not report_verdicts(
        Selection(paths, op or (), device, isa, place, fuse), gradients, derivatives, seed
    ):
        raise typer.Exit(1)


@app.command()
def bench(
    paths: Paths,
    device: Devices = "cpu",
    isa: Isa = None,
    op: Ops = None,
    place: Place = None,
    fuse: Fuse = True,
    as_json: Json = False,
) -> None:
    """Time each op, with GB/s and GFLOP/s, and each node and component of a graph."""
    from opkiln.cli.loading import Selection
    from opkiln.cli.timings import report_timings

    if not report_timings(Selection(paths, op or (), device, isa, place, fuse), as_json=as_json):
        raise typer.Exit(1)


@app.command()
def tune(
    paths: Paths,
    op: Ops = None,
    sizes: Annotated[
        list[str] | None,
        typer.Option("--size", metavar="NAME=N", help="By default, as in the largest example. Repeatable."),
    ] = None,
    attrs: Annotated[
        list[str] | None, typer.Option("--attr", metavar="NAME=VALUE", help="An attr's value. Repeatable.")
    ] = None,
    types: Annotated[
        list[str] | None, typer.Option("--type", metavar="NAME=DTYPE", help="Such as T=float64. Repeatable.")
    ] = None,
    budget: Annotated[
        float, typer.Option(metavar="SECONDS", min=0, help="How long to search, for each op and device.")
    ] = 60,
    device: Devices = "cpu",
    isa: Isa = None,
    place: Place = None,
    fuse: Fuse = True,
) -> None:
    """Search for a faster schedule at the given sizes, and keep it in a file beside the spec."""
    from opkiln.cli.loading import Selection
    from opkiln.cli.tuning import parse_wishes, report_tuning

    wishes = parse_wishes(sizes or (), attrs or (), types or ())
    raise typer.Exit(report_tuning(Selection(paths, op or (), device, isa, place, fuse), wishes, budget))


@app.command()
def explain(
    paths: Paths,
    device: NeededDevices = None,
    gradients: Gradients = False,
    derivatives: Derivatives = 0,
    isa: Isa = None,
    op: Ops = None,
    place: Place = None,
    fuse: Fuse = True,
    as_json: Json = False,
    passes: Annotated[bool, typer.Option("--passes", help="Print the IR after each pass instead.")] = False,
) -> None:
    """Show each plan: fusion, loops, devices, ports, conversions and memory, and why."""
    from opkiln.cli.plans import explain_passes, explain_specs

    planning = Planning.parse(device or "cpu", place, fuse, gradients, derivatives)
    if passes:
        print(explain_passes(paths, op or (), planning, isa))
        return
    print(explain_specs(paths, op or (), planning, isa, as_json=as_json, adds_devices=device is None))


@app.command()
def draw(
    paths: Paths,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="An .svg or a .dot file.")],
    device: NeededDevices = None,
    op: Annotated[
        str | None, typer.Option("--op", "--graph", metavar="NAME", help="Only this graph.")
    ] = None,
    place: Place = None,
    fuse: Fuse = True,
) -> None:
    """Draw a graph: its devices, components, control edges and fused groups."""
    from opkiln.cli.drawing import draw_graph

    print(f"Drew {draw_graph(paths, op, output, device, place, fuse)} in {output}.")


@app.command()
def devices(as_json: Json = False) -> None:
    """List what this machine can build for and run on, and why not."""
    from opkiln.cli.devices import report_devices

    report_devices(as_json=as_json)


@app.command()
def cache(
    clear: Annotated[bool, typer.Option("--clear", help="Remove all that no running process uses.")] = False,
    as_json: Json = False,
) -> None:
    """Show the cache's folder, size and limit, or clear it."""
    from opkiln.cli.caching import report_cache

    print(report_cache(clears=clear, as_json=as_json))


@app.command("import-onnx")
def import_onnx(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="An ONNX model.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The specs' folder.")],
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="The graph's name. By default, the file's.")
    ] = None,
    sizes: Annotated[
        list[str] | None, typer.Option("--size", metavar="NAME=N", help="Fix a symbolic axis. Repeatable.")
    ] = None,
    specs: Annotated[
        list[Path] | None,
        typer.Option("--specs", metavar="PATH", help="Your specs of ops that the model holds. Repeatable."),
    ] = None,
) -> None:
    """Turn an ONNX model into readable specs and a safetensors file."""
    from opkiln.cli.importing import import_onnx_file

    print(import_onnx_file(file, output, name, sizes or [], specs or []))


@app.command()
def new(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The op's name, in snake_case.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="The spec's folder.")
    ] = Path(),
) -> None:
    """Write a starter spec, NAME.yaml."""
    from opkiln.cli.starter import write_starter

    print(write_starter(name, output))


@app.command()
def schema() -> None:
    """Print the JSON Schema of a spec, for editors."""
    from opkiln import spec

    print(json.dumps(spec.schema(), indent=2))
