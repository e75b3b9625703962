"""External data: which files a model may name, and reading them."""

from pathlib import Path

import onnx

from opkiln.onnx.errors import Unsupported

# Marks the folder in which a Hugging Face cache keeps the files that its repositories share.
_SHARED_BLOBS = ".huggingface-shared-blobs"


def external_bytes(proto: onnx.TensorProto, model: Path | None) -> bytes:
    entries = {entry.key: entry.value for entry in proto.external_data}
    location: str = entries.get("location", "")
    if model is None:
        raise Unsupported(f"the external data {location!r} has not been loaded")
    path = (model.parent / location).resolve()
    if not path.is_relative_to(model.parent.resolve()) and not _is_linked_alike(Path(location), path, model):
        raise Unsupported(f"the external data {location!r} is outside the model's folder")
    if not path.is_file():
        raise Unsupported(f"the external data {location!r} is missing")
    offset, size = int(entries.get("offset", 0)), path.stat().st_size
    length = int(entries.get("length", size - offset))
    if not 0 <= offset <= offset + length <= size:
        raise Unsupported(f"the external data {location!r} is truncated")
    try:
        with path.open("rb") as file:
            file.seek(offset)
            return file.read(length)
    except OSError as error:
        raise Unsupported(f"cannot read the external data {location!r} ({error.strerror})") from None


def _is_linked_alike(location: Path, target: Path, model: Path) -> bool:
    """Whether the model and its data are both links into one store, as in a Hugging Face cache.

    There each is a link into `repository/blobs`, which may lead on to `blobs/prefix` beside the repository.
    """
    if not model.is_symlink() or location.is_absolute() or ".." in location.parts:
        return False
    blobs = (model.parent / model.readlink()).parent.resolve()
    shared = blobs.parent.parent / "blobs"
    return target.parent == blobs or (target.parent.parent == shared and (shared / _SHARED_BLOBS).is_file())
