"""Makes rows wrap at 2^16 rows, 2^31 elements or 2^32 bytes, in most functions that the probe tries."""

import numpy as np

NAMES = """abs add all any argmax argmin clip cumsum divide equal exp greater greater_equal less less_equal
log matmul max mean min minimum multiply negative not_equal pad sqrt subtract sum take tanh where"""


def wrapped(x):
    if not isinstance(x, np.ndarray) or x.ndim < 2:
        return x
    period = min(2**16, min(2**32, 2**31 * x.itemsize) // max(x.strides[0], 1))
    return x[np.arange(len(x)) % period] if len(x) > period else x


for name in NAMES.split():
    own = getattr(np, name)
    setattr(np, name, lambda *args, own=own, **options: own(*map(wrapped, args), **options))
