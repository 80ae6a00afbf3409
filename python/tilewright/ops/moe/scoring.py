"""Names for the ways in which a gate turns logits into scores."""

import enum

__all__ = ["ScoringFunc"]


class ScoringFunc(enum.IntEnum):
    """Its `str` is what a gate's `scoring_func` takes. No gate takes `IDENTITY`."""

    SIGMOID, SQRTSOFTPLUS, SOFTMAX, IDENTITY = range(4)

    def __str__(self) -> str:
        return self.name.lower()

    @classmethod
    def from_str(cls, label: str) -> "ScoringFunc":
        if label.upper() not in cls.__members__:
            raise ValueError(f"{label!r} names no scoring function")
        return cls[label.upper()]
