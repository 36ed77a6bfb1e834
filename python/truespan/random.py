"""Random numbers that depend only on a seed and each element's 64-bit index."""

from truespan._native import normal

__all__ = ["normal"]
