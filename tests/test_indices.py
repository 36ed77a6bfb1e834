"""More indices than one thread, block or launch takes."""

import numpy as np
import pytest
import torch

import truespan as ts
from frameworks import assert_same


@pytest.mark.parametrize("index_type", ["i4", "i8"])
@pytest.mark.parametrize("repeats", [False, True])
@pytest.mark.parametrize(
    ("shape", "axis"),
    [((150_001,), 0), ((50_000, 3), 0), ((30_000, 5), 0), ((150, 1100), 1), ((9, 1000, 17), 1)],
)
def test_indices_enough_to_share_among_threads(shape, axis, repeats, index_type, shared_device):
    generator, length = np.random.default_rng(0), shape[axis]
    indices = generator.choice(length, length, replace=repeats) - length * generator.integers(2, size=length)
    x, updates = generator.integers(-99, 99, (2, *shape)).astype("f4")
    given, place = (x, indices.astype(index_type)), {"axis": axis, "device": shared_device}
    replaced, added, at = x.copy(), x.copy(), (slice(None),) * axis + (indices,)
    replaced[at] = updates
    np.add.at(added, at, updates)
    assert_same(ts.take(*given, **place), x[at])
    assert_same(ts.scatter(*given, updates, **place), replaced)
    assert_same(ts.scatter(*given, updates, reduce="add", **place), added)


@pytest.mark.parametrize("columns", [1, 70, 1100])
@pytest.mark.parametrize(
    "counts", [range(40), [1, 2, 55, 56, 57, 255, 256, 257, 0, 700]], ids=["few", "many"]
)
def test_repeats_are_added_in_the_order_of_the_indices(counts, columns, shared_device):
    generator = np.random.default_rng(0)
    indices = generator.permutation(np.repeat(np.arange(len(counts)), counts))
    x, updates = (generator.normal(size=(rows, columns)) for rows in (len(counts), len(indices)))
    added = ts.scatter(x, indices, updates, reduce="add", device=shared_device)
    np.add.at(x, indices, updates)
    assert np.array_equal(added, x)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
@pytest.mark.parametrize(("count", "columns"), [(200, 2500), (700, 2500), (20_000, 67), (300, 1)])
def test_repeated_rows_are_rounded_once(count, columns, dtype, shared_device):
    generator = torch.Generator().manual_seed(0)
    indices = (torch.rand(count, generator=generator) ** 2 * 400).long()
    # Sums of these are exact in f32, and mostly not in a half.
    x, updates = (torch.randint(-255, 256, (rows, columns), generator=generator) for rows in (400, count))
    given = [array.to(shared_device) for array in (x.to(dtype), indices, (8 * updates).to(dtype))]
    expected = x.index_add(0, indices, 8 * updates).float().to(dtype)
    assert torch.equal(ts.scatter(*given, reduce="add").cpu(), expected)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(
    ("length", "count", "scratch"),
    [
        (70_001, 2**24 + 4099, 2**28),
        (2**24 + 1, 300_001, 2**28),
        (300_001, 1_000_003, 2**20),
        (1_000_003, 300_001, 2**20),
    ],
    ids=["many updates", "many positions", "both cut", "sparse and cut"],
)
def test_millions_of_updates_keep_their_order(length, count, scratch, dtype, shared_device):
    generator = np.random.default_rng(0)
    # The last positions are crowded, and the first are seldom named.
    indices = -1 - (generator.random(count) ** 3 * length).astype("i8")
    # These magnitudes make the order show even in a total that is rounded to f32.
    updates = generator.choice([2.0**60, -(2.0**60), 1, 3], count).astype(dtype)
    x = generator.normal(size=length).astype(dtype)
    replaced, added = x.copy(), x.astype("f8")
    replaced[indices] = updates
    np.add.at(added, indices, updates.astype("f8"))
    given = [torch.from_numpy(array).to(shared_device) for array in (x, indices, updates)]
    with ts.limits(scratch=scratch):
        assert np.array_equal(ts.scatter(*given).cpu(), replaced)
        assert np.array_equal(ts.scatter(*given, reduce="add").cpu(), added.astype(dtype))


@pytest.mark.parametrize("reduce", [None, "add"])
def test_more_updates_than_the_scratch_holds_take_few_launches(reduce, shared_device):
    x = torch.zeros(1000, device=shared_device)
    indices = torch.zeros(1, dtype=torch.int64, device=shared_device).expand(2**28)
    assert ts.explain(ts.scatter, x, indices, x[0], reduce=reduce).launches < 300


def test_a_tiny_scratch_still_takes_many_positions_in_a_launch():
    x, indices = np.zeros(100_000, "f4"), np.arange(1000)
    with ts.limits(scratch=1024):
        assert ts.explain(ts.scatter, x, indices, x[:1000], reduce="add").launches < 2000
