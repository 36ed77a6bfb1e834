"""The errors. Each message names the op, the shapes, the cause and what to do."""


class Error(Exception):
    """The base of every error that truespan raises."""


class ShapeError(Error, ValueError):
    """Shapes or arguments that do not fit together, a size that overflows, or an overlap."""


class DTypeError(Error, TypeError):
    """A dtype or a type of argument that the op does not take, or a value that a dtype cannot hold."""


class BadIndex(Error, IndexError):
    """An index outside its axis."""


class OutOfMemory(Error, MemoryError):
    """The output or the scratch does not fit in memory."""


class LimitError(OutOfMemory, ShapeError):
    """The limits in force are below what the op needs."""


class DeviceError(Error):
    """A device is absent, mismatched or has failed."""


class BadTensor(Error):
    """`check` or `watch` found bad values."""

    index: tuple[int, ...]
    """The coordinates of the first one, in row-major order."""
    nan: int
    """How many values are NaN."""
    infinite: int
    """How many values are infinite."""
    out_of_range: int
    """How many finite values lie outside the range."""
    module: str | None = None
    """Under `watch`, the module's name in the model. The model's own is empty."""
    call: int | None = None
    """Under `watch`, which of that module's calls it was, from 1."""


class Mismatch(Error):
    """`verify` found a wrong element."""

    index: tuple[int, ...]
    """The coordinates of the element at which the damage starts."""
    expected: float
    """What that element should be."""
    seen: float
    """What it is."""
    boundary: str | None
    """The boundary of size that lies there, such as ``"2^31 elements of a"``."""


# Tracebacks and pickles then use the public names.
for _error in (Error, LimitError, *Error.__subclasses__()):
    _error.__module__ = "truespan"
