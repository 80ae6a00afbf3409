"""The host's compilers. Programs record which they were tuned with."""

import os
import shutil

__all__ = ["get_cplus_compiler"]


def get_cplus_compiler() -> str | None:
    """The C++ compiler's path, if there is one. Tilewright itself needs none."""
    return os.environ.get("CXX") or next(filter(None, map(shutil.which, ("g++", "clang++", "c++"))), None)
