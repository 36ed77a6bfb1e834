"""`patch(torch)`."""

import threading
import warnings
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import truespan as ts
from frameworks import need
from torch_calls import CALLS, attend, r

WINDOW = 16384
MODES = ["kernels", "split"]


@pytest.fixture(autouse=True)
def unpatched():
    with warnings.catch_warnings(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        warnings.filterwarnings("error", "truespan")
        yield
    ts.unpatch(torch)


@pytest.fixture(autouse=True, params=["c++", ""], ids=["shortcut", "no compiler"])
def compiler(request, monkeypatch):
    monkeypatch.setenv("TRUESPAN_CXX", request.param)


def run(call, device="cpu", context=torch.no_grad):
    torch.manual_seed(0)
    with context(), torch.device(device):
        return call()


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("form", CALLS)
def test_a_large_call_is_rerouted_and_keeps_its_meaning(form, mode, shared_device):
    name, call = CALLS[form]
    expected = run(call, shared_device)
    for context in (torch.no_grad, torch.inference_mode):
        with ts.limits(window=WINDOW), ts.patch(torch, mode=mode) as handle:
            seen = run(call, shared_device, context)
        assert handle.rerouted == {name: 1}
        torch.testing.assert_close(seen, expected, rtol=1e-4, atol=1e-4, check_stride=name != "attention")


@pytest.mark.parametrize("form", CALLS)
def test_a_small_call_is_left_unless_all_are_wanted(form):
    name, call = CALLS[form]
    expected = run(call)
    with ts.patch(torch) as handle:
        assert torch.equal(run(call), expected)
        assert handle.left
        assert not handle.rerouted
        with ts.patch(torch, always=True) as inner:
            run(call)
        assert inner.rerouted == {name: 1}


@pytest.mark.parametrize("form", CALLS)
def test_the_frameworks_own_results_pass(form, shared_device):
    name, call = CALLS[form]
    if "add" in form:
        with (
            ts.patch(torch, verify=True, window=WINDOW),
            pytest.warns(UserWarning, match="cannot be verified"),
        ):
            run(call, shared_device)
        return
    with ts.patch(torch, verify=True, window=WINDOW) as handle:
        run(call, shared_device)
    assert (handle.verified, handle.rerouted) == ({name: 1}, {})


def test_a_call_that_overwrites_its_operand_raises_no_alarm():
    x = r(300, 90)
    with ts.patch(torch, verify=True, window=WINDOW), pytest.warns(UserWarning, match="cannot be verified"):
        torch.softmax(x, 1, out=x)


def test_a_split_call_gives_pytorch_nothing_past_the_window():
    def span(x):
        return x.element_size() * (1 + sum((n - 1) * s for n, s in zip(x.shape, x.stride(), strict=True)))

    def spy(original):
        def kernel(keys, *args, **kwargs):
            result = original(keys, *args, **kwargs)
            spans.extend(span(x) for x in (*args, result) if isinstance(x, torch.Tensor))
            return result

        return kernel

    spans, ops = [], ["mm", "convolution", "copy_", "constant_pad_nd", "_softmax"]
    a, v, x, w = r(70, 3000).t()[:, 5:], r(65, 1), r(2, 8, 60, 64), r(6, 8, 3, 3)
    with torch.library._scoped_library("aten", "IMPL") as library, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for op in ops:
            library.impl(
                op, spy(torch.library.get_kernel(f"aten::{op}", "CPU").call_boxed), "CPU", with_keyset=True
            )
        with ts.patch(torch, mode="split", window=WINDOW) as handle:
            results = [a @ v, F.conv2d(x, w, padding=1), F.pad(a, (0, 9)), x.softmax(1), torch.cat([x, x], 3)]
    assert sum(handle.rerouted.values()) == len(results)
    assert len(spans) > 100
    assert max(spans) <= WINDOW


def test_a_patch_that_was_interrupted_does_not_spoil_the_next(python):
    program = """
        import torch, truespan as ts
        register = torch.library.Library.impl
        def interrupted(library, op, *args, **options):
            if op == "convolution":
                raise KeyboardInterrupt
            register(library, op, *args, **options)
        torch.library.Library.impl = interrupted
        try:
            ts.patch(torch)
        except KeyboardInterrupt:
            torch.library.Library.impl = register
            with ts.patch(torch, always=True) as handle:
                torch.ones(2, 2).softmax(0)
            print(dict(handle.rerouted))
    """
    assert python(program) == "{'softmax': 1}"


def test_hidden_arrays_count():
    x, w, q = r(40, 3, 8, 8), r(1, 3, 8, 8), r(1, 1, 200, 2)
    with ts.patch(torch, window=100_000) as handle:
        assert max(x.nbytes, q.nbytes) < 100_000
        F.conv2d(x, w, stride=8)
        F.scaled_dot_product_attention(q, q, q)
        r(200, 1) @ r(1, 200)
        r(9000, 30)[:2, :2] @ r(2, 2)
    assert (handle.rerouted, handle.left) == ({"conv": 1, "attention": 1, "matmul": 1}, {"matmul": 1})


BUILT_INSIDE = {
    "indices of peaks": lambda: partial(F.max_pool2d, r(1, 8, 30, 30).half(), 2, 1),
    "squares in f32": lambda: partial(F.rms_norm, r(80, 100).half(), (100,)),
    "keys in f32": lambda: partial(
        F.scaled_dot_product_attention, r(4, 1, 16).half(), r(4, 120, 16).half(), r(4, 120, 8).half()
    ),
    "repeated keys": lambda: partial(
        F.scaled_dot_product_attention, r(4, 4, 1, 16), r(4, 1, 60, 16), r(4, 1, 60, 8), enable_gqa=True
    ),
}


@pytest.mark.parametrize("built", BUILT_INSIDE)
def test_a_split_call_allocates_nothing_past_the_window(built):
    def most_allocated():
        with torch.profiler.profile(
            activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True
        ) as seen:
            call()
        return max(
            each.nbytes() for each in seen.profiler.kineto_results.events() if each.name() == "[memory]"
        )

    call = BUILT_INSIDE[built]()
    assert max(x.nbytes for x in (*call.args, call()) if torch.is_tensor(x)) <= WINDOW < most_allocated()
    with ts.patch(torch, mode="split", window=WINDOW) as handle:
        assert most_allocated() <= WINDOW
    assert handle.rerouted.total() == 1


@pytest.mark.parametrize(
    "call",
    [
        lambda: torch.cat([torch.ones(9000, dtype=torch.int8), r(1)]),
        lambda: torch.cat([r(3000).half(), r(3000).bfloat16()]),
        attend((1, 1, 40, 2), (9, 1, 40, 2), (9, 1, 40, 2)),
        lambda: F.adaptive_max_pool2d(r(1, 1, 20, 20), 50),
    ],
    ids=["wider dtype", "dtypes of one size", "broadcast queries", "indices of peaks"],
)
def test_a_call_that_only_grows_large_is_not_left_in_silence(call):
    with ts.patch(torch, window=WINDOW), pytest.warns(UserWarning, match="lacks this form"):
        call()


def test_a_stack_of_matrices_counts_once():
    layer, x = nn.Linear(4, 5), r(3, 2000, 4)
    with ts.patch(torch, window=WINDOW) as handle:
        layer(x[:1, :2]), x[:1, :2] @ r(4, 5)
        with pytest.warns(UserWarning, match="gradients"):
            layer(x[:, :2].requires_grad_())
    assert (handle.rerouted, handle.left.total()) == ({}, 3)


def test_a_back_end_may_have_a_linear_of_its_own_as_mps_has(python):
    program = """
        import torch, truespan as ts
        library, x = torch.library.Library("aten", "IMPL"), torch.ones(64, 2)
        library.impl("linear", lambda x, w, bias=None: torch.full((len(x), len(w)), 7.0), "CPU")
        with ts.patch(torch, window=4096) as handle:
            print(*(torch.nn.functional.linear(each, x)[0, 0].item() for each in (x[:2], x)), handle)
    """
    assert python(program) == "7.0 2.0 Patch(rerouted={'linear': 1}, left={'linear': 1})"


def test_a_back_end_may_lack_an_op(python):
    program = """
        import torch, truespan as ts
        torch.backends.mps.is_built = lambda: True
        with ts.patch(torch, always=True) as handle:
            torch.ones(2, 2).softmax(0)
        print(dict(handle.rerouted))
    """
    assert python(program) == "{'softmax': 1}"


def test_an_empty_operand_may_have_a_large_result():
    with ts.patch(torch, window=WINDOW) as handle:
        results = [F.pad(r(300, 0), (0, 90)), r(300, 0) @ r(0, 90)]
    assert handle.rerouted == {"pad": 1, "matmul": 1}
    assert all(torch.equal(result, torch.zeros(300, 90)) for result in results)


def test_a_small_call_does_not_copy_a_lazy_clone():
    source = r(9, 9)
    clone = torch._lazy_clone(source)
    with ts.patch(torch):
        clone @ clone
    assert torch._C._is_cow_tensor(clone)


def test_a_warning_names_the_users_line():
    x = r(300, 300).requires_grad_()
    for call in (lambda: torch.mm(x, x), lambda: nn.Softmax(0)(x)):
        with ts.patch(torch, window=WINDOW), pytest.warns(UserWarning, match="gradients") as caught:
            call()
        assert (caught[0].filename, caught[0].lineno) == (__file__, call.__code__.co_firstlineno)


def test_subclasses_and_raw_bits_are_measured_too():
    class Marked(torch.Tensor):
        pass

    x, raw = r(9000, 30).as_subclass(Marked), torch.zeros(9, dtype=torch.int16).view(torch.bits16)
    with ts.patch(torch, window=100_000) as handle:
        x[:800, :2].softmax(0)
        assert torch.cat([raw, raw]).shape == (18,)
        with pytest.warns(UserWarning, match="subclass"):
            x[:900, :2].softmax(0)
    assert (handle.rerouted, handle.left) == ({}, {"softmax": 2, "concat": 1})


def test_the_parts_of_a_split_call_are_not_counted():
    with ts.patch(torch, mode="split", window=WINDOW) as handle:
        left = handle.left
        for rows in (3, 300, 3):
            r(rows, 70) @ r(70, 9)
        assert (handle.rerouted, left) == ({"matmul": 1}, {"matmul": 2})


def test_a_composite_op_may_have_a_kernel_of_its_own(python):
    program = """
        import torch, truespan as ts
        library, x = torch.library.Library("aten", "IMPL"), torch.ones(64, 64)
        def redispatch(keys, *args):
            return torch.ops.aten.rms_norm.default.redispatch(keys & torch._C._after_autograd_keyset, *args)
        library.impl("rms_norm", lambda x, *_: x + 6, "CPU")
        library.impl("rms_norm", redispatch, "AutogradCPU", with_keyset=True)
        with ts.patch(torch, window=4096):
            print(*(round(torch.rms_norm(each, [64])[0, 0].item()) for each in (x[:2], x)))
    """
    assert python(program) == "7 1"


def test_every_thread_is_reached():
    with ts.patch(torch, window=WINDOW) as handle:
        threads = [threading.Thread(target=run, args=[CALLS["Linear"][1]]) for _ in range(4)]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
    assert handle.rerouted == {"linear": 4}


def test_patches_begin_and_end_under_busy_threads(python):
    program = """
        import threading, torch, truespan as ts
        x, busy, sums = torch.ones(64, 64), True, set()
        def work():
            while busy:
                sums.add((x @ x).softmax(0).sum().item())
        threads = [threading.Thread(target=work) for _ in range(3)]
        [thread.start() for thread in threads]
        for _ in range(300):
            with ts.patch(torch, always=True):
                x @ x
        busy = False
        [thread.join() for thread in threads]
        print(sums)
    """
    assert python(program) == "{64.0}"


def test_borrowed_memory_may_be_freed_under_a_hook(python):
    # PyTorch frees a tensor without the GIL, and Python's debug allocator aborts if we then do not take it.
    program = """
        import numpy, torch, truespan as ts
        held = [torch.from_dlpack(ts.asarray(numpy.ones(2**20, numpy.float32)))]
        library, x = torch.library.Library("aten", "IMPL"), torch.ones(2, 2, requires_grad=True)
        library.impl("mv", lambda a, v: held.clear() or v.clone(), "CPU")
        with ts.patch(torch, always=True):
            torch.mv(x, torch.ones(2))
        print(held)
    """
    assert python(program, PYTHONMALLOC="debug") == "[]"


def test_the_dispatcher_is_restored(python):
    program = """
        import torch, truespan as ts
        before = torch._C._dispatch_dump("aten::layer_norm")
        with ts.patch(torch):
            during = torch._C._dispatch_dump("aten::layer_norm")
        print(during != before == torch._C._dispatch_dump("aten::layer_norm"))
    """
    assert python(program) == "True"


def test_patches_nest_and_end():
    call = CALLS["operator"][1]
    outer = ts.patch(torch, always=True)
    with ts.patch(torch) as inner:
        call()
    call()
    ts.patch(torch)
    ts.unpatch(torch)
    call()
    assert (outer.rerouted, inner.rerouted, inner.left) == ({"matmul": 1}, {}, {"matmul": 1})


def test_gradients_stay_with_pytorch_under_one_warning():
    model, x = nn.Sequential(nn.Linear(70, 90), nn.LayerNorm(90), nn.Linear(90, 70)), r(300, 70)
    expected = torch.autograd.grad(model(x).square().sum(), model.parameters())
    with ts.patch(torch, window=WINDOW) as handle, pytest.warns(UserWarning, match="gradients") as caught:
        seen = torch.autograd.grad(model(x).square().sum(), model.parameters())
    assert (len(caught), handle.rerouted) == (1, {})
    torch.testing.assert_close(seen, expected, rtol=0, atol=0)
    with ts.patch(torch, always=True) as handle:
        model(x)
    assert not handle.rerouted


def with_make_fx(function, x):
    from torch.fx.experimental.proxy_tensor import make_fx

    return make_fx(function)(x)


TRACERS = {
    "jit": lambda function, x: torch.jit.trace(function, x, check_trace=False),
    "make_fx": with_make_fx,
    "compile": lambda function, x: ((compiled := torch.compile(function, backend="eager"))(x), compiled)[1],
    "vmap": lambda function, x: (torch.vmap(function)(x[None]), function)[1],
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("tracer", TRACERS)
def test_a_trace_records_pytorchs_own_ops(tracer):
    def function(x):
        return F.layer_norm(x @ x.T, (200,))

    with ts.patch(torch, window=WINDOW) as handle, pytest.warns(UserWarning, match="traced") as caught:
        traced = TRACERS[tracer](function, r(200, 70))
    assert (sum("truespan" in str(each.message) for each in caught), handle.rerouted) == (1, {})
    other = r(200, 70)
    torch.testing.assert_close(traced(other), function(other))


def test_autocast_is_kept(shared_device):
    model = nn.Sequential(nn.Linear(70, 90), nn.LayerNorm(90), nn.Softmax(1)).to(shared_device)
    x = r(300, 70).to(shared_device)
    with torch.no_grad(), torch.autocast(x.device.type, torch.bfloat16):
        expected = [model[:end](x) for end in (1, 2, 3)]
        with ts.patch(torch, always=True) as handle:
            seen = [model[:end](x) for end in (1, 2, 3)]
    assert handle.rerouted == {"linear": 3, "layer_norm": 2, "softmax": 1}
    torch.testing.assert_close(seen, expected, rtol=0.03, atol=0.03)


def in_f32_under_autocast():
    a, v = r(72, 9), r(9)
    with torch.autocast("cpu", torch.bfloat16):
        return torch.mv(a, v)


def hundreds(*shape):
    return torch.full(shape, 100.0).half()


EDGES = {
    "alpha": lambda: torch.baddbmm(hundreds(1), hundreds(2, 3, 64), hundreds(2, 64, 3), alpha=1 / 64),
    "empty vector": lambda: torch.cat([hundreds(3, 2), torch.tensor([])]),
    "autocast": in_f32_under_autocast,
    **{
        f"{mode} {by}": lambda by=by, mode=mode: F.interpolate(r(1, 2, 9), scale_factor=by, mode=mode)
        for by in (1.5, 3, 41, 47)
        for mode in ("nearest", "nearest-exact")
    },
    "uneven bins": lambda: F.adaptive_avg_pool2d(r(2, 3, 9, 8), 4),
    "bins of f16": lambda: F.adaptive_avg_pool3d(torch.arange(512).reshape(1, 1, 8, 8, 8).half() % 7, 2),
    "no alpha": lambda: torch.addmv(r(9), torch.full((9, 9), torch.nan), r(9), alpha=0),
    "integers with float factors": lambda: torch.addmm(*[torch.eye(3).long()] * 3, beta=2.0, alpha=3.0),
    "true beta": lambda: torch.addmm(r(3, 3), r(3, 3), r(3, 3), beta=True),
    "bias that undoes an overflow": lambda: torch.addmv(hundreds(3) * -600, hundreds(3, 8), hundreds(8)),
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("edge", EDGES)
def test_edges_of_pytorchs_meaning_are_kept(edge, mode):
    expected = run(EDGES[edge])
    with ts.patch(torch, mode=mode, always=True):
        torch.testing.assert_close(run(EDGES[edge]), expected)


@pytest.mark.parametrize(
    "call",
    [
        lambda: r(300, 70) @ r(71, 90),
        lambda: torch.mm(r(3, 300, 70), r(70, 90)),
        lambda: r(300, 70) @ r(70, 90).double(),
        lambda: r(1, 90).addmm_(r(300, 70), r(70, 90)),
        lambda: torch.addmm(r(7, 90), r(300, 70), r(70, 90)),
        lambda: torch.mm(r(300, 70), r(70, 90), out=r(1, 90).expand(300, 90)),
        lambda: torch.addmv(r(2, 300), r(300, 70), r(70)),
        lambda: F.pad(r(9, 900, 3), (3, 3), "reflect"),
        lambda: F.max_pool2d(r(9, 9, 30, 30), 3, padding=2),
        lambda: F.layer_norm(r(300, 90), (70,)),
        lambda: F.conv2d(r(1, 2, 9, 9), r(2, 2, 3, 3), stride=0),
        attend((2, 4, 90, 16), (2, 2, 90, 16), (2, 2, 90, 16)),
    ],
)
def test_what_pytorch_refuses_it_still_refuses(call):
    with pytest.raises(RuntimeError) as expected:
        call()
    with ts.patch(torch, always=True), pytest.raises(RuntimeError) as seen:
        call()
    assert str(seen.value) == str(expected.value)


LACKING = {
    "ceil_mode": ("max_pool", lambda x: F.max_pool2d(x, 2, ceil_mode=True)),
    "adaptive peaks": ("max_pool", lambda x: F.adaptive_max_pool2d(x, 4)),
    "uneven bins": ("avg_pool", lambda x: F.adaptive_avg_pool2d(x, 4)),
    "bicubic": ("upsample", lambda x: F.interpolate(x, 40, mode="bicubic")),
    "antialias": ("upsample", lambda x: F.interpolate(x, 9, mode="bilinear", antialias=True)),
}


@pytest.mark.parametrize("form", LACKING)
def test_a_form_that_truespan_lacks_is_left_with_a_warning(form):
    (name, call), x = LACKING[form], r(9, 9, 31, 31)
    expected = call(x)
    with ts.patch(torch, window=WINDOW) as handle, pytest.warns(UserWarning, match="lacks this form"):
        assert torch.equal(call(x), expected)
    assert handle.left == {name: 1}


def test_bad_arguments():
    with pytest.raises(ts.DTypeError, match=r"give torch or mlx\.core"):
        ts.patch(pytest)
    with pytest.raises(ts.ShapeError, match="unknown mode"):
        ts.patch(torch, mode="fast")
    with pytest.raises(ts.ShapeError, match="window"):
        ts.patch(torch, window=0)


def giant(*shape):
    return torch.from_dlpack(ts.random.normal(shape, seed=1, dtype="bf16", device="cuda"))


def efficient_attention():
    q, mask = giant(1, 1, 73728, 64), giant(73728, 73728)
    with nn.attention.sdpa_kernel(nn.attention.SDPBackend.EFFICIENT_ATTENTION):
        return (
            ts.attention,
            [q, q * 0.1, q],
            {"mask": mask},
            F.scaled_dot_product_attention(q, q * 0.1, q, mask),
        )


def norm(op, function):
    x = giant(2**22 + 9, 1024)
    return op, [x], {"eps": 1e-5}, function(x, (1024,), eps=1e-5)


def padded(rank, theirs, ours):
    x = giant(2**19 + 1, 1, *[round(4096 ** (1 / rank))] * rank)
    return ts.pad, [x, [(0, 0)] * 2 + [(1, 1)] * rank, ours], {}, F.pad(x, (1, 1) * rank, theirs)


def pooled():
    x = giant(2**19 + 1, 1, 64, 64)
    return ts.avg_pool, [x, 2], {"stride": 1, "padding": 1}, F.avg_pool2d(x, 2, 1, 1)


KNOWN_FAULTS = {
    "layer_norm": lambda: norm(ts.layer_norm, F.layer_norm),
    "rms_norm": lambda: norm(ts.rms_norm, F.rms_norm),
    "attention": efficient_attention,
    **{f"reflect_{rank}d": lambda rank=rank: padded(rank, "reflect", "reflect") for rank in (1, 2, 3)},
    "replicate_2d": lambda: padded(2, "replicate", "edge"),
    "avg_pool2d": pooled,
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("fault", KNOWN_FAULTS)
def test_pytorchs_faults_on_cuda_come_out_right(fault, mode):
    need("cuda")
    torch.cuda.empty_cache()
    if torch.cuda.mem_get_info()[0] < 30e9:
        pytest.skip("it needs 30 GB of the GPU's memory")
    with ts.patch(torch, mode=mode) as handle:
        op, args, options, result = KNOWN_FAULTS[fault]()
    assert sum(handle.rerouted.values()) == 1
    ts.verify(op, *args, result=result, **options)
