"""The devices that ops can run on."""

from truespan import _native


class Device(str):
    """A device's name, such as ``"cuda:0"``, with a description of it."""

    __module__ = "truespan"

    hardware: str
    """The hardware's own name."""
    detail: str
    """What its kernels run on: the instruction set and threads, or the architecture and compiler."""
    total_memory: int
    """Bytes of memory that it has."""
    free_memory: int
    """Bytes that could be allocated when `devices` was called."""


def devices() -> list[Device]:
    """Every usable device, the CPU first. Naming an absent one as ``device=`` raises the reason."""
    found = []
    for name, description in _native.usable_devices():
        device = Device(name)
        device.hardware, device.detail, device.total_memory, device.free_memory = description
        found.append(device)
    return found
