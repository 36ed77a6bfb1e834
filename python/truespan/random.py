"""Random numbers that depend only on a seed and each element's 64-bit index."""

from truespan._native import integers, normal, uniform

__all__ = ["integers", "normal", "uniform"]
