"""Hyper-connections with autograd: whole layers in `functional`, and their steps in `ops`."""

from tilewright.ops.modeling.mhc import functional, ops
from tilewright.ops.modeling.mhc.functional import expand_from_embedding, mhc_head, mhc_post, mhc_pre

__all__ = ["expand_from_embedding", "functional", "mhc_head", "mhc_post", "mhc_pre", "ops"]
