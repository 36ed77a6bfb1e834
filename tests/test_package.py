"""The command, the stubs, the examples and the benchmark."""

import importlib.metadata
import json
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

import truespan as ts
from frameworks import need

ROOT = Path(__file__).parent.parent


def run(*arguments, status=0):
    done = subprocess.run(arguments, capture_output=True, text=True, cwd=ROOT)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


def test_the_command():
    command = Path(sysconfig.get_path("scripts")) / "truespan"
    assert ts.devices()[0].hardware in run(command, "devices")
    assert ts.__version__ == importlib.metadata.version("truespan")
    assert ts.__version__ in run(sys.executable, "-m", "truespan", "--version")
    run(command, "no-such-command", status=2)


def test_the_stubs_match_the_module():
    pytest.importorskip("mypy")
    run(sys.executable, "-m", "mypy.stubtest", "truespan._native", "--mypy-config-file", "pyproject.toml")


def test_vit_sees_a_cat_as_pytorch_does():
    pytest.importorskip("transformers")
    pytest.importorskip("skimage")
    printed = run(sys.executable, "examples/vit.py")
    assert "cat" in printed.splitlines()[0]
    assert "1 conv, 73 linear, 12 attention" in printed
    assert float(printed.split()[-1]) < 1e-3


@pytest.mark.parametrize("example", ["qwen_block", "h3_block", "vae_stage"])
def test_the_models_match_pytorch(example, device):
    printed = run(sys.executable, f"examples/{example}.py", "--device", device)
    assert float(printed.split()[-1]) < 1e-5


def test_patched_models_give_the_same_outputs():
    pytest.importorskip("transformers")
    printed = run(
        sys.executable, "examples/patched.py", "vit", "resnet", "whisper", "qwen-f32", "--rounds", "0"
    )
    rows = [line.split() for line in printed.splitlines()[1:]]
    assert len(rows) == 12
    for _, patch, rerouted, _, difference in rows:
        assert (int(rerouted) > 10) == (patch != "default")
        assert float(difference) < 1e-4


def test_the_benchmark_agrees_with_its_peers(tmp_path):
    options = ["--device", "cpu", "--shrink", "128", "--seconds", "0.01", "--json", tmp_path / "bench.json"]
    run(sys.executable, "bench/run.py", *options)
    rows = json.loads((tmp_path / "bench.json").read_text())["rows"]
    assert len(rows) > 40
    assert all(row["agrees"] for row in rows)


def test_the_wgpu_benchmark_agrees_with_its_references(tmp_path):
    options = ["--shrink", "512", "--seconds", "0.01", "--json", tmp_path / "bench.json"]
    run(sys.executable, "bench/run.py", "--device", need("wgpu"), *options)
    rows = json.loads((tmp_path / "bench.json").read_text())["rows"]
    assert [row["agrees"] for row in rows] == [True] * 10


def saved_by(line, tmp_path):
    run(sys.executable, "-m", "truespan", *line.split(), "--json", tmp_path / "result.json")
    return json.loads((tmp_path / "result.json").read_text())


def test_selftest_on_wgpu(tmp_path):
    saved = saved_by(f"selftest --device {need('wgpu')} --max-memory 16M", tmp_path)
    right = {
        (case["workload"], case["name"].split("[")[0])
        for case in saved["cases"]
        if case["verdict"] == "right"
    }
    halves = {(workload, dtype) for workload in ("attention", "patch-embed") for dtype in ("f16", "bf16")}
    assert right == halves | {("matvec", "f32"), ("pad", "u8"), ("check", "bf16")}
    expected = "not_offered" if "no cooperative" in saved["device"]["detail"] else "passed"
    assert [trial["outcome"] for trial in saved["trials"] if trial["dtype"] == "f16"] == [expected] * 2


def test_the_command_explains_streaming(tmp_path):
    line = f"explain matmul --shape 12347,288000 --device {need('wgpu')} --scratch 64M"
    resident, sent = saved_by(line, tmp_path), saved_by(f"{line} --from-host", tmp_path)
    assert (resident["cuts"]["streamed"], resident["transfer_bytes"]) == (False, 0)
    assert (sent["cuts"]["streamed"], sent["host_scratch_bytes"]) == (True, 0)
    assert sent["transfer_bytes"] > 4 * 12347 * 288000
