"""Fitting and scoring a blend: `blendr.blend`, and the `Blend` that it returns."""

from blendr.blending.from_arrays import blend
from blendr.blending.result import Blend

__all__ = ["Blend", "blend"]
