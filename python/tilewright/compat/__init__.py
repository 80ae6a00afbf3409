"""Running programs that were written for TileLang, and for a GPU, as they are."""

import os
import sys
from pathlib import Path

from tilewright.compat import _aliases, _import_hook

__all__ = ["install"]


def install(*, stand_in: bool = True, ops: bool = False) -> None:
    """Do for this process and its children what `tilewright run` does. A second call can only add `ops`.

    `tilelang` and the few `tvm` names that programs use resolve to Tilewright. With `stand_in`, and if there is
    no GPU, torch's "cuda" device stands for the host. With `ops`, `tile_kernels` resolves to `tilewright.ops`.
    """
    if ops:
        _aliases.install("tile_kernels")
        os.environ["TILEWRIGHT_OPS"] = "1"
    if not _aliases.install("tilelang", "tvm"):
        return
    os.environ.update(_child_environment(stand_in))
    if stand_in:
        _import_hook.after_import("torch", _stand_in_for_cuda)


def _child_environment(stand_in: bool) -> dict[str, str]:
    """Python imports `sitecustomize` as it starts, and the one on this path calls `install` when it is needed."""
    site = str(Path(__file__).with_name("_site"))
    others = [folder for folder in os.environ.get("PYTHONPATH", "").split(os.pathsep) if folder not in ("", site)]
    return {"PYTHONPATH": os.pathsep.join([site, *others]), "TILEWRIGHT_STAND_IN": str(int(stand_in))}


def _stand_in_for_cuda() -> None:
    # Unlike `is_available`, this does not start the driver, after which the process could no longer fork.
    if sys.modules["torch"].cuda.device_count() == 0:
        from tilewright.compat import _stand_in

        _stand_in.install()
