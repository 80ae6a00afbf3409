"""Presents what the core reports about a kernel. `sections` has the words, which `text` and `page` both lay out."""

from tilewright._explain.page import as_page
from tilewright._explain.text import as_text

__all__ = ["as_page", "as_text"]
