"""Each framework's arrays, in and out."""

import weakref

import ml_dtypes
import numpy as np
import pytest
import torch

import truespan as ts
from frameworks import assert_same, load, random


@pytest.mark.parametrize("dtype", ["?", "u1", "i1", "i2", "i4", "f2", ml_dtypes.bfloat16, "f4", "c8"])
def test_a_result_is_of_the_inputs_kind(framework, dtype):
    a = random(3, 5, dtype=dtype)
    x = framework.make(a)
    result = ts.pad(x, ((1, 0), (0, 2)))
    assert type(result) is type(x)
    assert ts.asarray(result).device == framework.device
    assert_same(framework.read(result), np.pad(a, ((1, 0), (0, 2))))


@pytest.mark.parametrize("shape", [(), (1,), (0,), (2, 0, 3), (1, 4, 1, 2)])
def test_scalar_empty_and_thin_shapes(framework, shape):
    a = random(*shape)
    assert_same(framework.read(ts.copy(framework.make(a))), a)


def test_views_go_in(framework):
    a, b = random(6, 8), random(6, 3)
    x, y = framework.make(a), framework.make(b)
    assert_same(framework.read(ts.matmul(x.T[1::2], y)), a.T[1::2] @ b)


def test_nothing_is_copied_on_the_way_in(framework):
    x = framework.make(random(4, 4))
    view = ts.asarray(x)
    assert view.device == framework.device
    seen = view.numpy().ctypes.data if view.device == "cpu" else torch_address(view)
    assert seen == framework.address(x)


def torch_address(view):
    return torch.from_dlpack(view.__dlpack__(max_version=(1, 0))).data_ptr()


def test_a_result_has_memory_of_its_own(framework):
    x = framework.make(random(4, 4))
    results = [ts.copy(x), ts.copy(x)]
    assert len({framework.address(array) for array in (x, *results)}) == 3


def test_the_first_array_decides_the_kind(framework):
    a = random(4, 4)
    x, other = framework.make(a), torch.tensor(a, device=framework.device)
    assert type(ts.matmul(x, other)) is type(x)
    assert_same(framework.read(ts.matmul(x, other)), a @ a)
    assert_same(ts.matmul(other, x).cpu().numpy(), a @ a)


def test_out_is_returned_or_refused_as_immutable(framework):
    a = random(3, 3)
    x, out = framework.make(a), framework.make(a * 0)
    if framework.mutable:
        assert ts.matmul(x, x, out=out) is out
        assert_same(framework.read(out), a @ a)
        return
    for target in (out, ts.asarray(out)):
        with pytest.raises(ts.ShapeError, match=r"^matmul.*(immutable|read-only)"):
            ts.matmul(x, x, out=target)
    assert_same(framework.read(out), a * 0)


def test_check_returns_its_argument_or_says_where(framework):
    a = random(3, 4)
    x = framework.make(a)
    assert ts.check(x, min=-4, max=4) is x
    a[1, 2], a[2, 0], a[2, 1], a[2, 3] = np.inf, np.nan, np.nan, 9
    with pytest.raises(ts.BadTensor, match="latents") as raised:
        ts.check(framework.make(a), max=4, name="latents")
    bad = raised.value
    assert (bad.index, bad.nan, bad.infinite, bad.out_of_range) == ((1, 2), 2, 1, 1)


def test_device_sends_arrays_there_and_brings_the_result_back(framework, device):
    a = random(5, 5)
    x = framework.make(a)
    result = ts.matmul(x, x.T, device=device)
    assert (type(result), ts.asarray(result).device) == (type(x), framework.device)
    assert ts.explain(ts.matmul, x, x, device=device).device == device
    assert_same(framework.read(result), a @ a.T)


def test_an_output_larger_than_memory(framework):
    x = framework.make(random(1, 1))
    with pytest.raises(ts.OutOfMemory, match=r"^pad"):
        ts.pad(x, 2**20)
    assert_same(framework.read(ts.copy(x)), random(1, 1))


def unaligned(a):
    shifted = np.empty(a.nbytes + 1, "u1")[1:].view(a.dtype).reshape(a.shape)
    shifted[...] = a
    assert not shifted.flags.aligned
    return shifted


def read_only(a):
    a.flags.writeable = False
    return a


@pytest.mark.parametrize(
    "view",
    [
        read_only,
        unaligned,
        np.asfortranarray,
        lambda a: a[::-1, ::-2],
        lambda a: np.broadcast_to(a[0], a.shape),
    ],
    ids=["read-only", "unaligned", "fortran", "reversed", "broadcast"],
)
def test_numpy_views(view):
    a = view(random(6, 8))
    assert ts.asarray(a).numpy().ctypes.data == a.ctypes.data
    assert ts.asarray(a).numpy().flags.writeable == a.flags.writeable
    assert_same(ts.matmul(a, a.T), a @ a.T)


def test_numpy_memory_maps(tmp_path):
    a = random(4, 4)
    np.save(tmp_path / "a.npy", a)
    mapped = np.load(tmp_path / "a.npy", mmap_mode="r")
    out = np.memmap(tmp_path / "out", "f4", "w+", shape=(4, 4))
    assert type(ts.copy(mapped)) is np.ndarray
    assert ts.matmul(mapped, mapped, out=out) is out
    assert_same(out, a @ a)


def test_numpy_scalars():
    assert_same(ts.copy(np.float32(2.5), "f16"), np.float16(2.5))
    with pytest.raises(ts.ShapeError, match="immutable"):
        ts.copy(np.float32(1), out=np.float32(0))


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("u2", 7),
        ("u8", 2**64 - 1),
        ("c8", 1 + 2j),
        (ml_dtypes.float8_e4m3fn, 1.5),
        ("M8[s]", np.datetime64("2020-02-03")),
        (">f4", 1.5),
        ("S4", b"ab"),
        ([("a", "i2"), ("b", "u2")], (1, 2)),
    ],
)
def test_numpy_dtypes_that_are_only_moved(dtype, value):
    a = np.arange(6).astype(dtype).reshape(2, 3)
    expected = np.empty((2, 4), dtype)
    expected[:, :3], expected[:, 3] = a[::-1], np.array(value, dtype)
    assert_same(ts.pad(a[::-1], ((0, 0), (0, 1)), value=value), expected)
    assert_same(ts.copy(a, out=np.empty_like(a)), a)
    with pytest.raises(ts.DTypeError, match=r"^matmul"):
        ts.matmul(a, a.T)


def test_numpy_arrays_that_are_refused():
    with pytest.raises(ts.DTypeError, match="byte-swapped float32"):
        ts.check(np.ones(3, ">f4"))
    with pytest.raises(ts.DTypeError, match="mask"):
        ts.copy(np.ma.masked_array([1, 2], mask=[0, 1]))
    for dtype in (object, "c16", "S3", np.dtypes.StringDType()):
        with pytest.raises(ts.DTypeError, match="1, 2, 4 or 8 bytes"):
            ts.copy(np.zeros(2, dtype))
    with pytest.raises(ts.ShapeError, match="not multiples"):
        ts.copy(np.zeros(3, [("flag", "u1"), ("value", "f4")])["value"])


def test_a_view_keeps_its_array_alive_and_no_longer():
    a = random(4)
    alive, exported = weakref.ref(a), torch.from_dlpack(ts.asarray(a)[1:])
    del a
    assert_same(exported.numpy(), random(4)[1:])
    assert alive() is not None
    del exported
    assert alive() is None


@pytest.mark.parametrize("ones", [np.ones, torch.ones], ids=["numpy", "torch"])
def test_a_call_keeps_no_reference(ones):
    x = ones(4)
    alive = weakref.ref(x)
    ts.check(ts.copy(x, out=x))
    del x
    assert alive() is None


def test_torch_parameters(shared_device):
    weight = torch.nn.Parameter(torch.tensor(random(3, 3), device=shared_device))
    result = ts.linear(weight * 2, weight)
    assert (type(result), result.requires_grad) == (torch.Tensor, False)
    assert torch.equal(result, 2 * weight @ weight.T)
    view = ts.asarray(weight)
    weight.data = torch.zeros_like(weight)
    assert_same(view.numpy(), random(3, 3))


def test_torch_autograd_notices_a_write():
    x = torch.ones(3, requires_grad=True)
    y = x.exp()
    ts.full(3, 0, "f32", out=y)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()
    with torch.inference_mode():
        out = torch.zeros(3)
    assert ts.full(3, 2, "f32", out=out).tolist() == [2, 2, 2]


def test_torch_autograd_is_not_told_of_a_write_that_did_not_happen():
    y = torch.ones(3, requires_grad=True).exp()
    ts.explain(ts.full, 3, 0, "f32", out=y)
    with pytest.raises(ts.ShapeError):
        ts.full(4, 0, "f32", out=y)
    assert y._version == 0


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_torch_traces_are_refused():
    from torch.fx.experimental.proxy_tensor import make_fx

    for trace in (torch.jit.trace, lambda function, x: make_fx(function)(x)):
        with pytest.raises(ts.DTypeError, match="trace"):
            trace(lambda x: ts.matmul(x, x) + 0, torch.ones(2, 2))


def test_torch_lazy_signs(shared_device):
    conjugated = torch.tensor([1 + 2j, 3 - 4j], device=shared_device).conj()
    assert conjugated.imag.is_neg()
    assert ts.copy(conjugated).tolist() == [1 - 2j, 3 + 4j]
    assert ts.copy(conjugated.imag).tolist() == [-2, 4]
    with pytest.raises(ts.ShapeError, match="lazily"):
        ts.full(2, 1, "f32", out=conjugated.imag)


def test_torch_float8(shared_device):
    x = torch.tensor([1.0, 2.0]).to(torch.float8_e5m2).to(shared_device)
    padded = ts.pad(x, 1, value=0.5)
    assert (padded.dtype, padded.float().tolist()) == (x.dtype, [0.5, 1, 2, 0.5])


def test_torch_tensors_without_plain_memory():
    with torch._subclasses.FakeTensorMode():
        fake = torch.ones(3)
    for x in (
        torch.ones(3, device="meta"),
        torch.ones(3).to_sparse(),
        fake,
        torch.ones(3, dtype=torch.cdouble),
    ):
        with pytest.raises(ts.DTypeError, match=r"^copy: "):
            ts.copy(x)
    with pytest.raises(ts.DTypeError, match=r"^copy: "):
        torch.vmap(ts.copy)(torch.ones(2, 3))
    dangling = torch.ones(8)[4:]
    dangling.untyped_storage().resize_(0)
    with pytest.raises(ts.ShapeError, match="freed"):
        ts.copy(dangling)


def test_mlx_refuses_traced_arrays_and_long_axes():
    mx = pytest.importorskip("mlx.core")
    for transform in (mx.grad, mx.compile, mx.vmap):
        with pytest.raises(ts.DTypeError, match="traced"):
            transform(lambda x: ts.copy(x).sum())(mx.ones((2, 2)))
    with pytest.raises(ts.ShapeError, match="MLX has no axes"):
        ts.pad(mx.ones(1, mx.uint8), (0, 2**31 - 1))


def test_jax_refuses_traced_arrays_and_narrowing():
    jax, x = pytest.importorskip("jax"), load("jax").make(random(2))
    with pytest.raises(ts.DTypeError, match="traced"):
        jax.jit(ts.copy)(x)
    with pytest.raises(ts.DTypeError, match="plain array"):
        ts.copy(jax.random.key(0))
    with pytest.raises(ts.DTypeError, match="jax_enable_x64"):
        ts.copy(x, "f64")


class OldProducer:
    """Knows only the first form of DLPack's protocol."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


def test_any_dlpack_producer_gives_a_tensor(shared_device):
    result = ts.copy(OldProducer(torch.tensor(random(2, 3), device=shared_device).T))
    assert (type(result), result.device) == (ts.Tensor, shared_device)
    assert_same(result.numpy(), random(2, 3).T)


def test_no_framework_is_imported_unasked(python):
    program = """
        import sys, truespan as ts
        loaded = lambda: sorted({"numpy", "ml_dtypes", "torch", "mlx", "cupy", "jax"} & set(sys.modules))
        x = ts.full((2, 2), 1, "bf16")
        repr(ts.check(ts.matmul(x, x.T))), x.dtype == "bf16"
        print(loaded())
        import numpy
        ts.pad(numpy.ones(2), 1)
        print(loaded())
    """
    assert python(program) == "[]\n['numpy']"
