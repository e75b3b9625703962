"""The little that must be pickled to reach `worker` on a machine that has no opkiln.

What is defined inside a function is pickled by value, and must not refer to this module's other names.
"""

import hashlib
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

from distributed import WorkerPlugin

from opkiln.cluster.package import Bundle


@cache
def _worker_module() -> tuple[str, str]:
    """Its name on the workers, where several versions may meet, and its text."""
    text = Path(__file__).with_name("worker.py").read_text(encoding="utf-8")
    return f"opkiln_worker_{hashlib.sha256(text.encode()).hexdigest()[:16]}", text


def plugin_for(bundle: Bundle) -> WorkerPlugin:
    """The scheduler keeps it, and sends it to each worker that joins or restarts.

    Dask's `UploadDirectory` reaches only workers that have a nanny, and overwrites libraries that are loaded.
    Its `UploadFile` keeps the bytes, which are a model's weights here, in each worker's memory for good.
    """
    module_name, text = _worker_module()

    class Installer(WorkerPlugin):
        def __init__(self, *arguments: Any) -> None:
            self.arguments = arguments

        def setup(self, worker: Any) -> None:
            import importlib
            import sys
            from pathlib import Path

            folder = worker.local_directory  # Dask has put it on `sys.path`
            if module_name not in sys.modules:
                Path(folder, f"{module_name}.py").write_text(text, encoding="utf-8")
                importlib.invalidate_caches()
            importlib.import_module(module_name).install(*self.arguments, folder)
            self.arguments = ()

    return Installer(bundle.name, bundle.package, dict(bundle.files))


@cache
def on_worker(function: str) -> Callable[..., Any]:
    """Calls that function of `worker` in the process where it is unpickled."""

    def dispatch(module_name: str, function: str, /, *arguments: Any, **keywords: Any) -> Any:
        import sys

        if module_name not in sys.modules:
            raise ConnectionError("this process has not been sent the package")
        return getattr(sys.modules[module_name], function)(*arguments, **keywords)

    return partial(dispatch, _worker_module()[0], function)


def with_worker(function: str, *arguments: Any) -> Callable[..., Any]:
    """For `Client.run`, which passes the worker to a parameter of this name. None if nothing was sent."""
    remote = on_worker(function)

    def dispatch(dask_worker: Any) -> Any:
        try:
            return remote(*arguments, dask_worker)
        except ConnectionError:
            return None

    return dispatch
