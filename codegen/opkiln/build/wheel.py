"""The hatchling build hook that compiles a project's specs into its wheel. Only hatchling imports this."""

import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.builders.macos import process_macos_plat_tag
from hatchling.plugin import hookimpl
from packaging.requirements import Requirement
from packaging.tags import platform_tags

from opkiln.build.api import build
from opkiln.build.folder import MANIFEST
from opkiln.errors import BuildError
from opkiln.spec.diagnostics import SpecError
from opkiln.spec.suggest import spelling_fix

_NAMES = (str, list)
_OPTIONS: Mapping[str, tuple[type, ...]] = {
    "output": (str,),
    "specs": _NAMES,
    "ops": _NAMES,
    "devices": _NAMES,
    "gradients": (bool,),
    "derivatives": (int,),
    "place": (dict,),
    "fuse": (bool,),
    "cuda-arch": _NAMES,
}
_KINDS = {
    str: "a string",
    list: "a list of strings",
    bool: "true or false",
    int: "an integer",
    dict: "a table",
}
_HATCHLINGS_OWN = (
    "dependencies",
    "enable-by-default",
    "require-runtime-dependencies",
    "require-runtime-features",
)
_RUN_TIME_NEEDS = ("numpy>=2.0", "cffi>=1.17")
# The binding uses only the limited API of the oldest Python that packages run on.
_PYTHON_TAG = "cp311-abi3"


class WheelHook(BuildHookInterface[Any]):
    PLUGIN_NAME = "opkiln"

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if self.target_name != "wheel":
            return  # an sdist holds the specs
        try:
            output = self._checked_output()
            if version == "editable":
                self._build(Path(self.root, output), portable=False)
            else:
                self._include(output, build_data)
        except (BuildError, SpecError) as error:
            # A traceback through pip and hatchling would only bury the message.
            raise SystemExit(f"opkiln: {error}") from None
        declared = {Requirement(text).name.lower() for text in self.metadata.core.dependencies}
        build_data["dependencies"] += [
            each for each in _RUN_TIME_NEEDS if Requirement(each).name not in declared
        ]

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        if self.target_name == "wheel" and version != "editable":
            self._staging.cleanup()

    def _include(self, output: PurePosixPath, build_data: dict[str, Any]) -> None:
        self._staging = tempfile.TemporaryDirectory(prefix="opkiln-wheel-")
        folder = Path(self._staging.name)
        self._build(folder, portable=True)
        for file in _run_time_files(folder):
            build_data["force_include"][str(folder / file)] = str(output / file)
        build_data["pure_python"] = False
        build_data["tag"] = f"{_PYTHON_TAG}-{self._platform_tag()}"

    def _build(self, folder: Path, portable: bool) -> None:
        options = {key.replace("-", "_"): value for key, value in self.config.items() if key in _OPTIONS}
        del options["output"]
        specs = options.pop("specs", "specs")
        paths = [Path(self.root, path) for path in ([specs] if isinstance(specs, str) else specs)]
        build(paths, folder, portable=portable, **options)

    def _checked_output(self) -> PurePosixPath:
        for key, value in self.config.items():
            if key in _HATCHLINGS_OWN:
                continue
            if key not in _OPTIONS:
                raise BuildError(f"the build hook has no option `{key}`: {spelling_fix(key, list(_OPTIONS))}")
            items = value if isinstance(value, list) else []
            if not isinstance(value, _OPTIONS[key]) or not all(isinstance(item, str) for item in items):
                expected = " or ".join(_KINDS[kind] for kind in _OPTIONS[key])
                raise BuildError(f"the build hook's `{key}` must be {expected}, but is {value!r}")
        output = PurePosixPath(self.config.get("output", ""))
        if output.is_absolute() or ".." in output.parts or not output.name.isidentifier():
            raise BuildError(
                "the build hook needs `output`, the generated package's folder within the project, "
                'such as output = "src/my_project/kernels"'
            )
        return output

    def _platform_tag(self) -> str:
        """Only auditwheel can promise manylinux, since it takes bundling the OpenMP run time."""
        tag = next(tag for tag in platform_tags() if not tag.startswith(("manylinux", "musllinux")))
        if sys.platform == "darwin":
            return process_macos_plat_tag(tag, compat=self.build_config.macos_max_compat)
        return tag


def _run_time_files(folder: Path) -> Iterator[str]:
    for path in sorted(folder.rglob("*")):
        name = path.relative_to(folder).as_posix()
        if path.is_file() and name != MANIFEST and not name.startswith("src/"):
            yield name


@hookimpl
def hatch_register_build_hook() -> type[WheelHook]:
    return WheelHook
