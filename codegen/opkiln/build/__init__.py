"""Compiling, the cache, and the package on disk.

`opkiln.build` names both this subpackage and the public function `api.build`, so calling it calls that.
"""

import importlib
import sys
from types import ModuleType

from opkiln.build import api


class _CallablePackage(ModuleType):
    __call__ = staticmethod(api.build)

    @property
    def __signature__(self) -> object:
        import inspect

        return inspect.signature(api.build)

    def __reduce__(self) -> tuple[object, ...]:
        """A process pool pickles the function that it is given."""
        return importlib.import_module, (self.__name__,)


sys.modules[__name__].__class__ = _CallablePackage
