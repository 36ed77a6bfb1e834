"""PyTorch is patched in its dispatcher, which every thread, function, operator and module passes through."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from types import FrameType, MethodType
from typing import Any

import torch

from truespan import _native
from truespan._errors import DeviceError
from truespan._patch.call import Call
from truespan._patch.framework import TRACED, Framework
from truespan._patch.handle import Patch
from truespan._patch.split import Ranges, slices
from truespan._patch.torch import own, rules, shortcut
from truespan._patch.torch.layout import span

_NEEDS_GRADIENTS = "it needs gradients"
_has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
_has_any_kernel = torch._C._dispatch_has_computed_kernel_for_dispatch_key
_PLAIN = (torch.Tensor, torch.nn.Parameter)
# The dispatcher suspends these tracers before it reaches a kernel, so only the stack shows them.
_TRACERS = (
    "torch.jit._trace",
    "torch.fx.experimental.proxy_tensor",
    "torch._functorch.vmap",
    "torch._functorch.eager_transforms",
)


def _is_traced() -> bool:
    frame: FrameType | None = sys._getframe()
    while frame:
        if frame.f_globals.get("__name__") in _TRACERS or frame.f_code.co_name == "compile_wrapper":
            return True
        frame = frame.f_back
    return False


def _back_ends() -> list[str]:
    present = {"CPU": True, "CUDA": torch.backends.cuda.is_built(), "MPS": torch.backends.mps.is_built()}
    return [key for key, is_built in present.items() if is_built]


def _keys_for(op: str) -> list[str]:
    """Autograd would take a composite op apart before its back end saw it, unless that has a kernel."""
    is_composite = _has_kernel(f"aten::{op}", "CompositeImplicitAutograd")
    apart = [each for each in _back_ends() if is_composite and not _has_kernel(f"aten::{op}", each)]
    # A back end may lack an op.
    served = [each for each in _back_ends() if _has_any_kernel(f"aten::{op}", each)]
    return [*served, *(f"Autograd{each}" for each in apart)]


def _convolve_on_cuda(original: Callable[..., Any], *args: Any) -> Any:
    settings = torch._C
    try:
        tf32 = settings._get_cudnn_allow_tf32()
    except RuntimeError:
        return original(*args)
    is_deterministic = settings._get_cudnn_deterministic() or settings._get_deterministic_algorithms()
    return torch._convolution(
        *args, settings._get_cudnn_benchmark(), is_deterministic, settings._get_cudnn_enabled(), tf32
    )


def _remove(library: Any, shortcuts: Sequence[shortcut.Shortcut]) -> None:
    for each in shortcuts:
        each.close()
    library._destroy()


class Torch(Framework):
    _library: Any = None
    _shortcuts: Sequence[shortcut.Shortcut] = ()
    _kernels: Sequence[Any] = ()

    def __init__(self) -> None:
        super().__init__()
        self._gates = _native.Gates(self._thread)

    def obey(self, handle: Patch | None) -> None:
        super().obey(handle)
        self._gates.open_for = (vars(handle), handle._window, handle._always) if handle else None

    def install(self) -> None:
        if self._library:
            return
        if not hasattr(torch.library, "get_kernel"):
            raise DeviceError(f"patch: PyTorch {torch.__version__} cannot be patched; install 2.9 or later")
        hooks = [(op, key, *self._hook_for(op, key)) for op in rules.RULES for key in _keys_for(op)]
        library = torch.library.Library("aten", "IMPL")
        shortcuts = [each for op, key, hook, _ in hooks if (each := shortcut.prepare(op, key, hook))]
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
                for op, key, hook, takes_keys in hooks:
                    library.impl(op, hook, key, with_keyset=takes_keys, allow_override=True)
            for each in shortcuts:
                each.open()
        except BaseException:
            # The next patch would take half of the hooks for all of them.
            _remove(library, shortcuts)
            raise
        self._library, self._shortcuts = library, shortcuts
        # A thread whose first call is under way when the hooks go must not have them freed under it.
        self._kernels = [torch.library.get_kernel(f"aten::{op}", key) for op, key, *_ in hooks]

    def _hook_for(self, op: str, key: str) -> tuple[Callable[..., Any], bool]:
        """A kernel, and whether it takes the dispatcher's keys first, which costs it half a microsecond."""
        kernel = torch.library.get_kernel(f"aten::{op}", key).call_boxed
        has_own_kernel = _has_kernel(f"aten::{op}", key)
        rule = (rules.OF_OWN_KERNELS if has_own_kernel else rules.RULES)[op]
        if has_own_kernel and key.startswith("Autograd"):
            # Autograd's kernel goes on by the keys. A back end's and a composite one end the dispatch.
            def keyed(keys: Any, *args: Any, **options: Any) -> Any:
                return self.hooked(rule, MethodType(kernel, keys))(*args, **options)

            return keyed, True
        keys = torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, key))
        original = MethodType(kernel, keys)
        name = None if rule.is_outer else rule.name
        gate = partial(_native.Gate, self._gates, name, rule.bound, self.hooked(rule, original))
        if op != "convolution" or has_own_kernel:
            return gate((kernel, [keys], [])), False
        # `convolution` only adds cuDNN's settings, and boxing its lists for it would take microseconds.
        if key == "CUDA":
            return gate((_convolve_on_cuda, [original], [])), False
        return gate((torch._convolution, [], [False, False, True, True])), False

    def uninstall(self) -> None:
        # The dispatcher's table has no lock for readers. Hooks that stay pass every call on.
        if not self.has_other_callers():
            _remove(self._library, self._shortcuts)
            self._library = None

    def objection(self, arrays: Sequence[Any]) -> str | None:
        if torch.compiler.is_compiling() or _is_traced():
            return TRACED
        if any(type(x) not in _PLAIN or x.device != arrays[0].device for x in arrays):
            return "its tensors are of a subclass, or lie on two devices"
        is_recorded = torch.is_grad_enabled() and any(x.requires_grad for x in arrays)
        is_backward = torch._C._current_graph_task_id() >= 0
        return (
            _NEEDS_GRADIENTS
            if is_recorded or is_backward or torch.autograd.forward_ad._current_level >= 0
            else None
        )

    def can_verify(self, objection: str) -> bool:
        return objection == _NEEDS_GRADIENTS

    def placeholder(self, x: Any) -> _native.Tensor:
        return _native.placeholder(x.shape, x.stride(), x.dtype)

    def is_on_metal(self, x: Any) -> bool:
        return bool(x.is_mps)

    def run_ours(self, call: Call, shape: tuple[int, ...], device: str | None) -> Any:
        # A result in PyTorch's own memory has the layout that PyTorch gives, and can be resized.
        out = None if call.arrays[0].is_mps else self.blank(call.arrays[0], shape, call.order)
        return call.op(**call.arguments(), device=device, out=out)

    def blank(
        self, like: Any, shape: Sequence[int], order: Sequence[int] | None = None, *, zeroed: bool = False
    ) -> Any:
        order = tuple(order or range(len(shape)))
        array = torch.empty_permuted(tuple(shape), order, dtype=like.dtype, device=like.device)
        return array.zero_() if zeroed else array

    def move(self, source: Any, taken: Ranges, target: Any, filled: Ranges, window: int) -> None:
        _copy(source[slices(taken)], target[slices(filled)], window)

    def band(self, like: Any, queries: int, keys: int, diagonal: int) -> Any:
        return like.new_ones((queries, keys), dtype=torch.bool).tril(diagonal)

    def run_own(self, name: str, arguments: dict[str, Any]) -> Any:
        # Autocast has had its say on the whole call.
        with torch._C._DisableAutocast():
            return own.OPS[name](**arguments)


def _copy(source: Any, target: Any, window: int) -> None:
    """Halves the axis that reaches furthest, until neither side spans more than the window."""
    wide = max(source, target, key=span)
    if span(wide) <= window or wide.numel() <= 1:
        target.copy_(source)
        return
    axis = max(range(wide.ndim), key=lambda axis: (wide.shape[axis] - 1) * wide.stride(axis))
    for halves in zip(source.tensor_split(2, axis), target.tensor_split(2, axis), strict=True):
        _copy(halves[0], halves[1], window)


FRAMEWORK = Torch()
