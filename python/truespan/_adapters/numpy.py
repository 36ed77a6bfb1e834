"""NumPy. Its own array interface carries what DLPack cannot: bfloat16, dates and odd alignment."""

from typing import Any

import numpy as np

from truespan._adapters.base import Adapter
from truespan._errors import DTypeError, ShapeError
from truespan._native import Tensor


class NumPyAdapter(Adapter):
    def admit(self, kind: type) -> None:
        if any(base.__name__ == "MaskedArray" for base in kind.__mro__):
            raise DTypeError("the mask of a masked array would be lost; give its filled() values")

    def export(self, x: Any) -> object:
        return np.asarray(x)

    def export_out(self, x: Any) -> object:
        if isinstance(x, np.generic):
            raise ShapeError("out is a scalar, which is immutable; give an array")
        return self.export(x)

    def wrap(self, result: Tensor) -> Any:
        return result.numpy()


ADAPTER = NumPyAdapter()
