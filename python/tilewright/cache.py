"""The disk cache of machine code and tuning results."""

from tilewright import _core

__all__ = ["clear_cache", "disable_cache", "enable_cache", "get_cache_dir", "is_cache_enabled"]


def enable_cache() -> None:
    """Undo `disable_cache`. TILEWRIGHT_DISABLE_CACHE still takes priority."""
    _core.set_cache_enabled(True)


def disable_cache() -> None:
    """Stop this process from reading or writing the cache."""
    _core.set_cache_enabled(False)


def is_cache_enabled() -> bool:
    return _core.is_cache_enabled()


def get_cache_dir() -> str:
    return _core.cache_directory()


def clear_cache() -> None:
    """Remove every entry. Other files in the cache's folder are left alone."""
    _core.clear_cache()
