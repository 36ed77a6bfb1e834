"""Plants faults in NumPy, in any interpreter that has this folder on its path."""

import ctypes
import itertools
import os
import time

import numpy as np

print("noise on the standard output")

HOSTILE = "</pre></failure>]]><script>alert(1)</script>\x1b[2J\x00 ``` & \udc80"
RUNS = itertools.count(1)


def plant(name):
    def replace(faulty):
        own = getattr(np, name)
        setattr(np, name, lambda x, *args, **options: faulty(lambda x: own(x, *args, **options), x))

    return replace


def is_tall(x):
    return np.ndim(x) == 2 and len(x) > 65535


def wrapped(x, bytes_):
    """Rows that start that far into the view are read from its start."""
    starts = np.arange(len(x)) * x.strides[0]
    return x[starts % bytes_ // x.strides[0]] if starts[-1] >= bytes_ else x


@plant("matmul")
def offsets_wrap_at_2e31_elements(own, a):
    return own(wrapped(a, 2**31 * a.itemsize))


@plant("copy")
def offsets_wrap_at_2e32_bytes(own, x):
    return own(wrapped(x, 2**32))


@plant("pad")
def the_tail_is_lost(own, x):
    padded = own(x)
    padded.reshape(-1)[2**31 :] = 0
    return padded


@plant("subtract")
def the_grid_wraps(own, a):
    return own(a[np.arange(len(a)) % 2**16] if is_tall(a) else a)


@plant("exp")
def one_run_in_three_is_wrong(own, x):
    return own(x) * (1.25 if is_tall(x) and next(RUNS) % 3 == 0 else 1)


@plant("negative")
def the_last_row_is_never_written(own, x):
    result, written = np.empty_like(x), 65535 if is_tall(x) else None
    result[:written] = own(x[:written])
    return result


@plant("mean")
def halves_are_summed_in_halves(own, x):
    is_long = x.dtype == np.float16 and x.shape[-1] > 100 and x.ndim == 2
    return np.cumsum(x, -1)[:, -1] / x.shape[-1] if is_long else own(x)


@plant("concatenate")
def a_row_goes_missing(own, arrays):
    return own([x[:65535] for x in arrays])


@plant("tanh")
def aborts(own, x):
    return os.abort() if is_tall(x) else own(x)


@plant("minimum")
def reads_nowhere(own, x):
    return ctypes.string_at(0) if is_tall(x) else own(x)


@plant("sqrt")
def hangs(own, x):
    return time.sleep(9999) if is_tall(x) else own(x)


@plant("log")
def takes_all_memory(own, x):
    hoard = [np.ones(2**24) for _ in range(32 * is_tall(x))]
    return own(x) * all(part[0] for part in hoard)


@plant("abs")
def refuses(own, x):
    if is_tall(x):
        raise ValueError(HOSTILE)
    return own(x)


@plant("clip")
def means_something_else(own, x):
    return -own(x)


@plant("sum")
def bits_depend_on_the_batch(own, x):
    total = own(x)
    return np.nextafter(total, np.inf) if np.ndim(x) == 2 and len(x) == 257 else total
