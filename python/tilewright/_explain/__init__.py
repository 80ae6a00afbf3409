"""Presents what the core reports about a kernel. `sections` has the words, which `text` and `page` both lay out."""

from tilewright import JITKernel, _core
from tilewright._explain.facts import AscendExplanation, Explanation
from tilewright._explain.page import as_page
from tilewright._explain.text import as_text

__all__ = ["as_page", "as_text", "explanation_of"]


def explanation_of(kernel: JITKernel) -> Explanation | AscendExplanation:
    found: Explanation | str = _core.explain(kernel)
    return AscendExplanation(kernel.__name__, found, kernel.get_kernel_source) if isinstance(found, str) else found
