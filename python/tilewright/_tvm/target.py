"""`tvm.target`."""

from __future__ import annotations

import re
import types
from collections.abc import Mapping


class Target(str):
    """The name of a target, such as "cuda -arch=sm_90a". It can also be given as {"kind": ..., "arch": ...}."""

    def __new__(cls, target: str | Mapping[str, object]) -> Target:
        if isinstance(target, Mapping):
            target = f"{target['kind']} -arch={target['arch']}" if "arch" in target else str(target["kind"])
        return super().__new__(cls, target)

    @property
    def kind(self) -> types.SimpleNamespace:
        return types.SimpleNamespace(name=self.partition(" ")[0])

    @property
    def attrs(self) -> dict[str, str]:
        return dict(re.findall(r"-(\w+)=(\S+)", self))

    @property
    def arch(self) -> str:
        return self.attrs.get("arch", "")

    def __enter__(self) -> Target:
        """Tracing is the same for every target."""
        return self

    def __exit__(self, *_: object) -> None:
        pass
