"""JAX."""

from typing import Any

import jax
import jax.numpy as jnp

from truespan._adapters.base import Adapter
from truespan._dtypes import to_numpy
from truespan._errors import DTypeError, OutOfMemory
from truespan._native import Tensor


class JaxAdapter(Adapter):
    immutable = True
    # JAX reserves most of a GPU. Its results are wrapped all the same, since only the import of a
    # DLPack tensor makes JAX wait for the stream that writes it.
    has_pool = True

    def admit(self, kind: type) -> None:
        if issubclass(kind, jax.core.Tracer):
            raise DTypeError("the array is being traced; call outside jax.jit, grad and vmap")
        if not hasattr(kind, "__dlpack_device__"):
            raise DTypeError(f"a {kind.__name__} does not hold its values itself; give a plain array")

    def cuts_to_tf32(self, op: str, result: Any) -> bool:
        is_exact = jax.config.jax_default_matmul_precision in ("float32", "highest")
        return not is_exact and any(device.platform != "cpu" for device in result.devices())

    def empty(self, shape: tuple[int, ...], dtype: str, gpu: int | None) -> Any:
        device = next(
            device for device in jax.local_devices(backend="gpu") if device.local_hardware_id == gpu
        )
        try:
            with jax.ensure_compile_time_eval(), jax.default_device(device):
                return jnp.zeros(shape, dtype)
        except (RuntimeError, ValueError) as cause:
            if "RESOURCE_EXHAUSTED" not in str(cause):
                raise
            raise OutOfMemory(f"JAX cannot allocate {dtype}{list(shape)}: {cause}") from None

    def wrap(self, result: Tensor) -> Any:
        dtype = to_numpy(result.dtype.name)
        if jax.dtypes.canonicalize_dtype(dtype) != dtype:
            raise DTypeError(f"JAX would narrow {dtype} to 32 bits; turn on jax_enable_x64")
        return jax.dlpack.from_dlpack(result)


ADAPTER = JaxAdapter()
