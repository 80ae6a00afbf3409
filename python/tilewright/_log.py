"""Tilewright's messages go to stderr, through the logger "tilewright"."""

import logging
import os

log = logging.getLogger("tilewright")


def set_log_level(level: int | str) -> None:
    """Show messages from this level up. At "INFO", each kernel is named as it is compiled."""
    if not log.handlers:
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("tilewright: %(message)s"))
        log.addHandler(handler)
    log.setLevel(level.upper() if isinstance(level, str) else level)


if os.environ.get("TILELANG_PRINT_ON_COMPILATION", "").lower() in ("1", "true", "yes", "on"):
    set_log_level(logging.INFO)
