"""Carries `tilewright run` into every Python process that a program starts.

Most such processes never import TileLang or torch, and some are other interpreters that have no Tilewright.
So nothing is loaded until one of those names is asked for.
"""

from __future__ import annotations

import importlib.machinery
import importlib.util
import os
import sys


class _Trigger:
    def find_spec(self, name: str, path: object = None, target: object = None) -> importlib.machinery.ModuleSpec | None:
        if name not in ("tilelang", "tvm", "tile_kernels", "torch", "torch_npu"):
            return None
        # A new list, because the import that called us is still walking the old one.
        sys.meta_path = [finder for finder in sys.meta_path if finder is not self]
        if importlib.util.find_spec("tilewright") is None:
            return None
        from tilewright import compat

        compat.install(
            stand_in=os.environ.get("TILEWRIGHT_STAND_IN") != "0", ops=os.environ.get("TILEWRIGHT_OPS") == "1"
        )
        return next(filter(None, (finder.find_spec(name, None) for finder in sys.meta_path)), None)


def _run_the_hidden_module() -> None:
    """This file hides any other `sitecustomize`, such as the distribution's."""
    here = os.path.dirname(__file__)
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", [entry for entry in sys.path if entry != here])
    if spec is not None and spec.loader is not None:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


sys.meta_path.insert(0, _Trigger())
_run_the_hidden_module()
