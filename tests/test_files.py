"""`truespan check` and `truespan run`, on files as NumPy and safetensors write them."""

import json
import pickle
import signal
import struct
import subprocess
import sys
import time

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch
from numpy.lib import format as npy

import truespan as ts
from confinement import memory_cap, small_disk
from frameworks import assert_same, random

COMMAND = [sys.executable, "-m", "truespan"]
A, B = random(5, 7), random(7, 3)


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("a.npy", A)
    np.save("b.npy", B)


def truespan(line, *more, status=0, inside=()):
    done = subprocess.run([*inside, *COMMAND, *line.split(), *more], capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def checked(line, *more, status):
    truespan(f"check --json found.json {line}", *more, status=status)
    with open("found.json") as file:
        return json.load(file)


def put(name, content):
    with open(name, "wb") as file:
        file.write(content)


def get(name):
    with open(name, "rb") as file:
        return file.read()


def with_header(header, payload=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + payload


@pytest.mark.parametrize("version", [1, 2, 3])
@pytest.mark.parametrize("dtype", ["<f4", ">f4", ">f2"])
@pytest.mark.parametrize("order", "CF")
def test_every_form_of_npy(version, dtype, order):
    x = np.array(A, dtype, order=order)
    with open("x.npy", "wb") as file:
        npy.write_array(file, x, (version, 0))
    truespan("run pad x.npy --widths 1,0,0,2 --mode edge -o out.npy")
    assert_same(np.load("out.npy"), np.pad(x, ((1, 0), (0, 2)), "edge").astype(dtype[1:]))
    x[1, 6], x[4, 0], x[4, 1] = np.inf, np.nan, 9
    with open("x.npy", "wb") as file:
        npy.write_array(file, x, (version, 0))
    (row,) = checked("x.npy --max 8", status=1)["tensors"]
    assert row["findings"] == {"nan": 1, "infinite": 1, "out_of_range": 1, "index": [1, 6]}


@pytest.mark.parametrize("order", "CF")
def test_findings_are_joined_over_the_pieces_of_a_large_file(order):
    x = npy.open_memmap("x.npy", "w+", ">f4", (5000, 8000), order == "F")
    x[4999, 0], x[2600, 7999], x[2601, 3] = np.nan, np.nan, -1
    x.flush()
    (row,) = checked("x.npy --min 0", status=1)["tensors"]
    assert row["findings"] == {"nan": 2, "infinite": 0, "out_of_range": 1, "index": [2600, 7999]}


@pytest.mark.parametrize(
    "name", ["UPPER.NPY", "潜在 変数.npy", "данные", "e\u0301:1.npy", "wrong.safetensors"]
)
def test_any_name(name):
    put(name, get("a.npy"))
    assert name in truespan("check", name)
    truespan("run matmul", name, "b.npy", "-o", f"{name}.Npy")
    assert_same(np.load(f"{name}.Npy"), A @ B)


def test_scalars_and_empty_arrays():
    np.save("scalar.npy", np.float32("nan"))
    np.save("empty.npy", np.zeros((0, 7), "f4"))
    assert [row["verdict"] for row in checked("scalar.npy empty.npy", status=1)["tensors"]] == ["bad", "fine"]
    truespan("run matmul empty.npy b.npy -o out.npy")
    assert np.load("out.npy").shape == (0, 3)


def test_each_op_and_its_flags(device):
    arrays = {
        "q": random(1, 6, 2, 8),
        "keep": np.tri(6, dtype=bool).T,
        "x": random(2, 9, 4),
        "w": random(6, 3, 2),
    }
    safetensors.numpy.save_file(
        {name: np.ascontiguousarray(x) for name, x in arrays.items()}, "t.safetensors"
    )
    q, keep, x, w = arrays.values()
    results = {
        "matmul a.npy b.npy": A @ B,
        "attention :q :q :q --layout bshd --scale 0.5 --mask :keep": ts.attention(
            q, q, q, layout="bshd", scale=0.5, mask=keep, device=device
        ),
        "attention :q :q :q --causal": ts.attention(q, q, q, causal=True, device=device),
        "conv :x :w --stride 2 --padding 1 --dilation 2 --groups 2 --layout channels_last": ts.conv(
            x, w, stride=2, padding=1, dilation=2, groups=2, layout="channels_last"
        ),
        "pad a.npy --value -3": np.pad(A, 1, constant_values=-3),
    }
    for line, expected in results.items():
        truespan(f"run {line.replace(':', 't.safetensors:')} -o out.npy --device {device}")
        assert_same(np.load("out.npy"), expected)


def test_safetensors_with_metadata_and_dtypes_that_are_not_judged():
    tensors = {
        "層.0:weight": torch.tensor([[1.0, float("nan")]], dtype=torch.bfloat16),
        "fp8": torch.ones(3).to(torch.float8_e4m3fn),
        "steps": torch.arange(4),
    }
    safetensors.torch.save_file(tensors, "model.safetensors", {"format": "pt"})
    np.save("complex.npy", np.ones(2, "c8"))
    np.save("record.npy", np.zeros(2, [("O", "f4"), ("b", "u1", (2,))]))
    rows = checked("model.safetensors complex.npy record.npy", status=1)["tensors"]
    verdicts = {row["name"] or row["file"]: row["verdict"] for row in rows}
    unjudged = dict.fromkeys(["fp8", "complex.npy", "record.npy"], "unjudged")
    assert verdicts == {"層.0:weight": "bad", "steps": "fine"} | unjudged
    assert "F8_E4M3" in truespan("run pad model.safetensors:fp8 -o out.npy", status=2)
    assert "steps" in truespan("run pad model.safetensors -o out.npy", status=2)
    assert "steps" in truespan("check model.safetensors:absent", status=2)

    assert ".safetensors" in truespan("run pad model.safetensors:層.0:weight -o out.npy", status=2)
    truespan("run pad model.safetensors:層.0:weight --widths 0,0,1,0 -o OUT.SafeTensors:padded")
    padded = safetensors.torch.load_file("OUT.SafeTensors")["padded"]
    assert (padded.dtype, padded.nan_to_num(9).tolist()) == (torch.bfloat16, [[0, 1, 9]])


@pytest.mark.parametrize("gap", [1, 2, 3])
def test_unaligned_tensors(gap):
    header = {
        "odd": {"dtype": "U8", "shape": [gap], "data_offsets": [0, gap]},
        "a": {"dtype": "F32", "shape": A.shape, "data_offsets": [gap, gap + A.nbytes]},
    }
    put("t.safetensors", with_header(header, bytes(gap) + A.tobytes()))
    truespan("check t.safetensors --min -4 --max 4")
    truespan("run matmul t.safetensors:a b.npy -o out.npy")
    assert_same(np.load("out.npy"), A @ B)


def test_shards_and_their_index(tmp_path):
    def index(**shards):
        put("model/index.json", json.dumps({"metadata": {}, "weight_map": shards}).encode())

    (tmp_path / "model").mkdir()
    safetensors.numpy.save_file({"a": A}, "model/1.safetensors")
    safetensors.numpy.save_file({"b": B}, "model/2.safetensors")
    index(a="1.safetensors", b="2.safetensors")
    assert [row["name"] for row in checked("model/index.json", status=0)["tensors"]] == ["a", "b"]
    truespan("run matmul model/index.json:a model/index.json:b -o out.npy")
    assert_same(np.load("out.npy"), A @ B)
    for shard, cause in [
        ("3.safetensors", "No such file"),
        ("1.safetensors", 'lacks "b"'),
        ("../b.npy", "outside"),
    ]:
        index(a="1.safetensors", b=shard)
        assert cause in truespan("check model/index.json", status=2)
        truespan("check model/index.json:a")


class Trap:
    def __reduce__(self):
        return open, ("unpickled", "w")


def test_files_that_cannot_be_read_are_named_with_the_cause(tmp_path):
    whole, tensors = get("a.npy"), safetensors.numpy.save({"a": A})
    np.save("objects.npy", np.array([Trap()]))
    np.savez("archive.npz", A)
    torch.save(torch.ones(1), "model.pt")
    huge = b"{'descr': '<f4', 'fortran_order': False, 'shape': (%d, %d)}" % (2**40, 2**40)
    files = {
        "empty": (b"", "empty"),
        "picture": (b"\x89PNG\r\n\x1a\n" + bytes(40), "not .npy"),
        "pickle": (pickle.dumps(Trap()), "pickle"),
        "objects": (get("objects.npy"), "pickle"),
        "archive": (get("archive.npz"), "zip"),
        "torch": (get("model.pt"), "pickles"),
        "cut-header": (whole[:30], "truncated"),
        "cut-elements": (whole[:-1], "truncated"),
        "cut-second": (whole + whole[:3], "truncated"),
        "cut-complex": (whole.replace(b"<f4", b"<c8"), "truncated"),
        "future": (whole[:6] + b"\4" + whole[7:], "version 4.0"),
        "long-header": (whole[:6] + b"\2\0\xff\xff\xff\x7f", "at most 1048576"),
        "overflowing": (whole[:8] + struct.pack("<H", len(huge)) + huge, "1099511627776"),
        "cut-tensors": (tensors[:-1], "truncated"),
        "cut-json": (tensors[:20], "truncated"),
        "long-json": (struct.pack("<Q", 2**40) + b"{}", "at most 100000000"),
        "bad-json": (with_header(b"{]"), "malformed"),
        "config": (b'{"layers": 2}', "not an index"),
    }
    for name, (content, _) in files.items():
        put(name, content)
    causes = {name: cause for name, (_, cause) in files.items()} | {"absent": "No such file", ".": "folder"}
    found = checked("", *causes, "a.npy", status=2)
    assert [row["verdict"] for row in found["tensors"]] == ["fine"]
    for row, (name, cause) in zip(found["unread"], causes.items(), strict=True):
        assert row["reason"].startswith(f"{name}: ")
        assert cause in row["reason"].removeprefix(name)
    assert not (tmp_path / "unpickled").exists()


def test_a_failure_keeps_the_old_output(tmp_path):
    put("out.npy", b"old")
    assert "matmul(" in truespan("run matmul a.npy a.npy -o out.npy", status=2)
    assert "cannot write" in truespan("run pad a.npy -o absent/out.npy", status=2)
    assert (get("out.npy"), len(list(tmp_path.iterdir()))) == (b"old", 3)


def test_no_output_takes_other_tensors_with_it():
    safetensors.numpy.save_file({"a": A, "b": B}, "model.safetensors")
    put("index.json", b'{"weight_map": {"a": "model.safetensors"}}')
    before = {name: get(name) for name in ("a.npy", "model.safetensors", "index.json")}
    for name in before:
        assert "would replace" in truespan(f"check --json {name} b.npy", status=2)
    assert "would be lost" in truespan("run pad a.npy -o model.safetensors:a", status=2)
    assert {name: get(name) for name in before} == before
    assert "would replace" in truespan("run matmul a.npy b.npy -o out.npy --json out.npy", status=2)
    assert_same(np.load("out.npy"), A @ B)
    assert "reserves" in truespan("run pad a.npy -o new.safetensors:__metadata__", status=2)
    assert "regular file" in truespan("run pad a.npy -o /dev/null", status=2)


def test_arrays_after_one_that_is_not_judged():
    with open("several.npy", "wb") as file:
        for array in (np.ones(3, "c8"), np.array(["text"]), np.zeros(2, "M8[s]"), np.array([np.nan])):
            np.save(file, array)
    assert [row["verdict"] for row in checked("several.npy", status=1)["tensors"]] == ["unjudged"] * 3 + [
        "bad"
    ]
    assert "a.npy" not in truespan("check a.npy --min 2 --max 1", status=2)


def test_an_input_may_be_the_output():
    truespan("run matmul a.npy b.npy -o a.npy")
    assert_same(np.load("a.npy"), A @ B)


def test_a_full_disk_keeps_the_old_output(tmp_path):
    (tmp_path / "disk").mkdir()
    around = ["sh", "-c", 'echo old > disk/out.npy; "$@"; echo $? $(ls -A disk) $(cat disk/out.npy)', "sh"]
    printed = truespan(
        "run pad a.npy --widths 999 -o disk/out.npy", inside=[*small_disk("disk", "1M"), *around]
    )
    assert printed.startswith("2 out.npy old\n")
    assert "cannot write" in printed
    assert "No space left" in printed


def test_ctrl_c_keeps_the_old_output(tmp_path):
    npy.open_memmap("q.npy", "w+", "f4", (1, 1, 2**21, 8))
    put("out.npy", b"old")
    with subprocess.Popen([*COMMAND, "run", "attention", *["q.npy"] * 3, "-o", "out.npy"]) as process:
        try:
            while process.poll() is None and not any(
                draft.stat().st_size for draft in tmp_path.glob(".*") if draft.exists()
            ):
                time.sleep(0.05)
            process.send_signal(signal.SIGINT)
            assert process.wait(30) == 2
        finally:
            process.kill()
    assert (get("out.npy"), list(tmp_path.glob(".*"))) == (b"old", [])


def test_a_30_gb_matvec_under_a_4_gb_cap(tmp_path):
    rows, columns = 43_200, 174_000
    vector, expected = random(columns), np.zeros(rows, "f4")
    matrix = npy.open_memmap("matrix.npy", "w+", "f4", (rows, columns))
    for row in [0, 2**31 // columns, 2**31 // columns + 1, 2**32 // columns + 1, rows - 1]:
        matrix[row] = np.roll(vector, row)
        expected[row] = matrix[row] @ vector
    del matrix
    np.save("vector.npy", vector)
    try:
        with memory_cap(4 * 10**9) as inside:
            truespan("run matmul matrix.npy vector.npy -o out.npy", inside=inside)
    finally:
        (tmp_path / "matrix.npy").unlink()
    assert np.count_nonzero(expected) == 5
    assert_same(np.load("out.npy"), expected)
