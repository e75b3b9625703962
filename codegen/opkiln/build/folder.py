"""Putting a package into a folder that may also hold the user's files, an older build, or a damaged one.

A manifest has the digests of what opkiln wrote there. It is extended before anything else changes, so
wherever a builder is killed, the next one can tell its own files from the user's, and from edited ones.
"""

import json
import os
import shutil
import warnings
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath

from opkiln.build.cache import LARGE_BYTES, Cache
from opkiln.build.leases import locked
from opkiln.errors import BuildError, BuildWarning

MANIFEST = ".opkiln-manifest.json"
_STAGING = ".opkiln-staging"
_SET_ASIDE = ".opkiln-replaced"
_BINARY_SUFFIXES = (".so", ".bin")
_ENTRY = "__init__.py"

# For each file, the digests that it may have: two, while it is being replaced.
_Manifest = dict[str, list[str]]


def install(files: Mapping[str, str], cache: Cache, folder: Path, force: bool = False) -> bool:
    """Makes `folder` hold `files`, which are digests in `cache`. Returns whether anything had to change.

    With `force`, it replaces its own files even where they have been edited.
    """
    if os.path.lexists(folder) and not folder.is_dir():
        raise BuildError(f"{folder} is not a folder: choose another place for the package")
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder):
        written = _read_manifest(folder)
        final = {name: [digest] for name, digest in files.items()}
        changed = [name for name, digest in files.items() if cache.current_digest(folder / name) != digest]
        if not changed and written == final and not (folder / _STAGING).exists():
            return False
        _refuse_to_overwrite(folder, changed, written)
        if not force:
            _protect_edits(folder, changed, written, cache)

        staging = folder / _STAGING
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir()
        try:
            drafts = {name: staging / str(number) for number, name in enumerate(changed)}
            for name, draft in drafts.items():
                _copy(cache, files[name], draft)
            either = {name: written.get(name, []) + final.get(name, []) for name in written | final}
            _write_manifest(folder, either)
            for name in sorted(changed, key=lambda name: (name == _ENTRY, name.endswith(".py"))):
                _replace(folder / name, drafts[name])
                cache.note_written(folder / name, files[name])
            for name in written.keys() - files.keys():
                _remove_stale(folder, name, written[name], cache)
            _write_manifest(folder, final)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
    return True


def _read_manifest(folder: Path) -> _Manifest:
    try:
        listed = json.loads((folder / MANIFEST).read_bytes())
        return {name: list(digests) for name, digests in listed.items() if _is_inside(name)}
    except (OSError, ValueError, TypeError, AttributeError):
        return {}


def _is_inside(name: str) -> bool:
    path = PurePosixPath(name)
    return not path.is_absolute() and ".." not in path.parts


def _write_manifest(folder: Path, manifest: _Manifest) -> None:
    draft = folder / _STAGING / MANIFEST
    draft.write_text(json.dumps(manifest, indent=1, sort_keys=True) + "\n", encoding="ascii")
    draft.replace(folder / MANIFEST)


def _refuse_to_overwrite(folder: Path, names: Iterable[str], written: _Manifest) -> None:
    obstacles = set()
    for name in names:
        path = folder / name
        if path.is_symlink() or path.is_dir() or (path.exists() and name not in written):
            obstacles.add(name)
        for parent in PurePosixPath(name).parents:
            if os.path.lexists(folder / parent) and not (folder / parent).is_dir():
                obstacles.add(str(parent))
    if obstacles:
        raise BuildError(
            f"{folder} holds {_listing(obstacles)}, which opkiln did not write and will not overwrite: "
            "move what is in the way, or build into another folder"
        )


def _protect_edits(folder: Path, names: Iterable[str], written: _Manifest, cache: Cache) -> None:
    """A changed text stops the build. A changed binary is more likely damaged, so it is only set aside.

    An empty file, which is what a crash leaves, has nothing to lose.
    """
    present = (name for name in names if (folder / name).exists() and (folder / name).stat().st_size)
    changed = [name for name in present if cache.current_digest(folder / name) not in written[name]]
    if edited := [name for name in changed if not name.endswith(_BINARY_SUFFIXES)]:
        raise BuildError(
            f"{folder} holds changes to {_listing(edited, 20)}, which this build would overwrite: move what "
            "you want to keep, or build into another folder; --force (force=True) discards the changes"
        )
    for name in changed:
        copy = folder / _SET_ASIDE / f"{cache.current_digest(folder / name)}-{PurePosixPath(name).name}"
        copy.parent.mkdir(exist_ok=True)
        shutil.copyfile(folder / name, copy)
        warnings.warn(f"{folder / name} had changed, and is restored: see {copy}", BuildWarning, stacklevel=4)


def _listing(names: Iterable[str], most: int = 5) -> str:
    shown = sorted(names)
    return ", ".join(shown[:most]) + (f" and {len(shown) - most} more" if len(shown) > most else "")


def _copy(cache: Cache, digest: str, draft: Path) -> None:
    """In the cache's own packages, where nobody edits files, large ones share their storage."""
    source = cache.path(digest)
    if draft.is_relative_to(cache.folder / "packages"):
        size = source.stat().st_size
        if size >= LARGE_BYTES:
            with suppress(OSError):
                draft.hardlink_to(source)
                return
        cache.count(size)
    shutil.copyfile(source, draft)


def _replace(path: Path, draft: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".py":
        # Python trusts bytecode while the source's size and whole second stay the same.
        with suppress(FileNotFoundError):
            before = int(path.stat().st_mtime)
            if int(draft.stat().st_mtime) == before:
                os.utime(draft, (before + 1, before + 1))
        _remove_bytecode(path)
    draft.replace(path)


def _remove_stale(folder: Path, name: str, digests: list[str], cache: Cache) -> None:
    """A file that someone has edited since is theirs now, and stays."""
    path = folder / name
    if path.is_symlink() or cache.current_digest(path) not in digests:
        return
    path.unlink()
    if path.suffix == ".py":
        _remove_bytecode(path)
    with suppress(OSError):
        for parent in PurePosixPath(name).parents[:-1]:
            (folder / parent).rmdir()


def _remove_bytecode(source: Path) -> None:
    bytecode = source.parent / "__pycache__"
    with suppress(OSError):
        for compiled in bytecode.glob(f"{source.stem}.*.pyc"):
            compiled.unlink()
        bytecode.rmdir()
