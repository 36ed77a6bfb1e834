"""NumPy."""

from __future__ import annotations

from typing import Any, ClassVar

from dialect import COMMON, Dialect


class NumPy(Dialect):
    name = "NumPy"
    imports = "import numpy as xp"
    lacked_dtypes: tuple[str, ...] = ("bfloat16",)
    ops: ClassVar = COMMON | {"copy": "xp.copy(x)", "scatter": "y = x.copy()\ny[indices] = updates"}

    def describe(self) -> dict[str, Any]:
        return {"versions": {self.name: self.names["xp"].__version__}, "has_lazy_memory": True}


DIALECT = NumPy
