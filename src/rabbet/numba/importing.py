"""Waiting for a script to import Numba. It may first set variables such as `NUMBA_NUM_THREADS`, which are read then."""

import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from rabbet.numba import enable


def enable_on_import() -> None:
    if "numba" in sys.modules:
        enable()
    else:
        sys.meta_path.insert(0, _Watcher())


class _Watcher:
    """Finds Numba as the other finders do, and has its loader call `enable` afterwards."""

    _is_finding = False

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name != "numba" or self._is_finding:
            return None
        self._is_finding = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_finding = False
        if spec and spec.loader:
            loader: Any = spec.loader
            execute = loader.exec_module

            def execute_and_enable(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == name:
                    sys.meta_path.remove(self)
                    enable()

            loader.exec_module = execute_and_enable
        return spec
