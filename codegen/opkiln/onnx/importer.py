"""`opkiln import-onnx`."""

import keyword
import os
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import onnx

from opkiln.graph.reading import read_all
from opkiln.onnx.carried import check_names
from opkiln.onnx.convert import convert
from opkiln.onnx.documents import specs_of
from opkiln.onnx.errors import ModelError
from opkiln.onnx.files import Written, write_specs
from opkiln.onnx.loading import load_model
from opkiln.onnx.names import snake_case
from opkiln.onnx.schemas import opsets_of
from opkiln.progress import showing_progress, stage
from opkiln.settings import collecting_rarely

StrPath = str | os.PathLike[str]

_LONGEST_NAME = 60


def import_model(
    file: str | os.PathLike[str],
    folder: str | os.PathLike[str],
    name: str | None = None,
    *,
    sizes: Mapping[str, int] | None = None,
    specs: StrPath | Iterable[StrPath] = (),
) -> list[Path]:
    """Writes the graph `name` as `name.yaml`, and its weights, if any, as `name.safetensors`.

    `name` defaults to the file's. `sizes` fixes symbolic axes by name. Returns the files' paths, the spec's
    first. Raises `ModelError`, with all that is not supported, before anything is written. Files of an
    earlier import that have been edited are moved aside, with a warning that says where.

    `specs` are files or folders of your own. An op that the model holds is taken from them, if they have it.
    """
    paths = [specs] if isinstance(specs, str | os.PathLike) else list(specs)
    written = write_model(Path(file), Path(folder), name, sizes, paths)
    for message in written.messages:
        warnings.warn(message, stacklevel=2)
    return written.paths


def write_model(
    file: Path, folder: Path, name: str | None, sizes: Mapping[str, int] | None, specs: Sequence[StrPath] = ()
) -> Written:
    name = snake_case(file.stem, "model")[:_LONGEST_NAME].rstrip("_") if name is None else name
    is_usable = re.fullmatch(r"[a-z][a-z0-9]*(_[a-z0-9]+)*", name) and len(name) <= _LONGEST_NAME
    if not is_usable or keyword.iskeyword(name) or keyword.iskeyword(name.capitalize()):
        raise ModelError(
            f"{name!r} cannot name a graph: use snake_case of at most {_LONGEST_NAME} characters, "
            "and no Python keyword"
        )
    with showing_progress(), collecting_rarely():
        with stage("Reading the model"):
            model = load_model(file)
        trusted = read_all(specs)
        draft = convert(model, str(file), file, sizes=sizes, trusted=trusted)
        check_names(draft, name, trusted)
        draft.doc = _doc(model, file)
        with stage("Writing specs and weights"):
            return write_specs(specs_of(draft, name), folder)


def _doc(model: onnx.ModelProto, file: Path) -> str:
    maker = f"{model.producer_name} {model.producer_version}".strip()
    facts = [f"ONNX opset {opsets_of(model).get('', 'none')}", *([f"made by {maker}"] if maker else [])]
    text = f"{model.doc_string or model.graph.doc_string} Imported from {file.name} ({', '.join(facts)})."
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())
