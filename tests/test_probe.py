"""`truespan probe`, on frameworks as they are and on a NumPy with planted faults."""

import json
import os
import re
import select
import signal
import subprocess
import sys
import time
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import pytest

import truespan as ts
from frameworks import need

HERE = Path(__file__).parent
COMMAND = [sys.executable, "-m", "truespan", "probe"]
PLANTED, WRAPPING = (
    os.environ | {"PYTHONPATH": os.pathsep.join([str(HERE / folder), os.environ.get("PYTHONPATH", "")])}
    for folder in ("planted", "wrapping")
)

FAULTS = {
    "matmul/span/f16/2^31/a": "wrong",
    "copy/span/f32/2^30/x": "wrong",
    "founding-pad/count/u8/2^31": "wrong",
    "subtract/grid/f32/2^16": "wrong",
    "exp/grid/f32/2^16": "wrong",
    "negative/grid/f32/2^16": "wrong",
    "mean/accumulator/f16/2^11": "wrong",
    "concat/grid/f32/2^16": "wrong",
    "tanh/grid/f32/2^16": "crashed",
    "minimum/grid/f32/2^16": "crashed",
    "abs/grid/f32/2^16": "refused",
}
OTHERS = {
    "matmul/span/f32/2^30/a": "right",
    "pad/grid/f32/2^16": "right",
    "sum/batch/f32/2^8": "right",
    "clip/grid/f32/2^16": "skipped",
    "conv2d/grid/f32/2^16": "refused",
}


def probe(folder, *arguments, status, target="numpy", env=None):
    """The cases by id, and what was printed."""
    report = folder / "report.json"
    done = subprocess.run(
        [*COMMAND, "--target", target, "--json", report, *arguments], capture_output=True, text=True, env=env
    )
    assert done.returncode == status, done.stdout + done.stderr
    cases = json.loads(report.read_text())["cases"] if report.exists() else []
    return {case["id"]: case for case in cases}, done.stdout + done.stderr


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("probe")
    files = ["--html", folder / "page.html", "--junit", folder / "junit.xml", "--repro", folder / "repro"]
    return folder, *probe(folder, "--only", ",".join(FAULTS | OTHERS), *files, status=1, env=PLANTED)


def test_each_planted_fault_is_caught_and_nothing_else(planted):
    cases = planted[1]
    assert {name: case["verdict"] for name, case in cases.items()} == FAULTS | OTHERS
    assert {name for name, case in cases.items() if case["fault"]} == set(FAULTS)
    assert cases["sum/batch/f32/2^8"]["same_bits"] is False
    assert cases["exp/grid/f32/2^16"]["damage"]["run"] == 3
    assert "SIGABRT" in cases["tanh/grid/f32/2^16"]["detail"]


@pytest.mark.parametrize(
    ("name", "index", "boundary"),
    [
        ("matmul/span/f16/2^31/a", [8, 0], "2^31 elements of a"),
        ("founding-pad/count/u8/2^31", [2**27, 0], "2^31 elements of the result"),
        ("negative/grid/f32/2^16", [65535, 0], "2^16 items"),
        ("mean/accumulator/f16/2^11", [0], "2^11 terms"),
    ],
)
def test_the_first_bad_element_and_its_boundary(planted, name, index, boundary):
    damage = planted[1][name]["damage"]
    assert damage["index"] == index
    assert damage["boundary"] in (boundary, boundary.replace("2^31 elements of a", "2^32 bytes of a"))


def test_each_script_fails_with_the_fault_and_passes_without(planted):
    scripts = sorted((planted[0] / "repro").glob("*.py"))
    assert len(scripts) == len(FAULTS)
    for script in scripts:
        source = script.read_text()
        assert len(source.splitlines()) <= 25
        assert re.findall(r"^import (\w+)", source, re.M) == ["numpy"]
        assert "NumPy 2." in script.with_suffix(".md").read_text()
        assert subprocess.run([sys.executable, script], env=PLANTED, capture_output=True).returncode != 0, (
            script
        )
        if "founding" not in script.name:
            subprocess.run([sys.executable, script], check=True)


def test_the_inputs_let_no_op_hide_a_wrap(tmp_path):
    cases, _ = probe(tmp_path, "--quick", "--only", "span,grid", status=1, env=WRAPPING)
    unwrapped = {"concat", "copy", "full", "maximum", "scatter"}
    right = [
        name for name, case in cases.items() if case["verdict"] == "right" and case["op"] not in unwrapped
    ]
    # Their inputs are bytes, so 2^30 of them pass no boundary.
    assert set(right) <= {f"{op}/span/f32/2^30/x" for op in ("all", "any")}


def test_a_frameworks_text_stays_text(planted):
    class Page(HTMLParser):
        tags, text = frozenset(), ""

        def handle_starttag(self, tag, attributes):
            self.tags |= {tag}
            assert all(value.startswith("#") for name, value in attributes if name in ("href", "src"))

        def handle_data(self, data):
            self.text += data

    folder, cases, printed = planted
    hostile = "</pre></failure>]]><script>alert(1)</script>"
    (page := Page()).feed((folder / "page.html").read_text())
    assert hostile in page.text
    assert page.tags >= {"table", "svg", "circle"}
    assert "script" not in page.tags
    suite = ElementTree.parse(folder / "junit.xml").find("testsuite")
    failures = {
        case.get("name"): case.findtext("failure")
        for case in suite.iter("testcase")
        if case.findtext("failure")
    }
    assert (set(failures), suite.get("failures"), suite.get("skipped")) == (
        set(FAULTS),
        str(len(FAULTS)),
        "2",
    )
    assert hostile in failures["abs/grid/f32/2^16"]
    assert hostile in cases["abs/grid/f32/2^16"]["detail"]
    assert "\x1b" not in printed
    assert f"````text\nValueError: {hostile}" in (folder / "repro/abs-grid-f32-2e16.md").read_text()


def test_a_hang_and_a_memory_hog_are_verdicts(tmp_path):
    options = ["--only", "sqrt/grid,log/grid,log/count,add/grid", "--timeout", "3", "--max-memory", "300M"]
    cases, _ = probe(tmp_path, *options, "--repro", tmp_path, status=1, env=PLANTED)
    assert [case["verdict"] for case in cases.values()] == ["right", "crashed", "hung", "skipped", "skipped"]
    assert "of memory" in cases["log/grid/f32/2^16"]["detail"]
    script = [sys.executable, tmp_path / "log-grid-f32-2e16.py"]
    ballast = b"x" * 2**31  # A large parent must not hide the script's own peak.
    assert "it took" in subprocess.run(script, env=PLANTED, capture_output=True, text=True).stderr
    del ballast
    subprocess.run(script, check=True)


def test_a_hung_worker_ends_with_the_probe():
    command = [*COMMAND, "--target", "numpy", "--only", "add/grid,sqrt/grid"]
    # The worker inherits one end, so the other is at its end only when all of them have gone.
    alive, held = os.pipe()
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env=PLANTED, pass_fds=[held]
    ) as process:
        os.close(held)
        next(line for line in process.stdout if "add/grid" in line)
        time.sleep(1)
        process.kill()
    assert select.select([alive], [], [], 20)[0]


def test_only_faults_that_the_baseline_lacks_fail(tmp_path):
    options = ["--baseline", HERE / "stored/probe-format-1.json", "--only"]
    cases, _ = probe(tmp_path, *options, "abs/grid,subtract/grid,add/grid", status=0, env=PLANTED)
    assert [case["known"] for case in cases.values()] == [False, True, True]
    for new in ("exp/grid", "negative/grid"):
        probe(tmp_path, *options, new, status=1, env=PLANTED)
    probe(tmp_path, "--baseline", tmp_path / "report.json", "--only", "negative/grid", status=0, env=PLANTED)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"format": 2, "cases": []}', "format 2"),
        ('{"format": 1, "target": "cupy", "cases": []}', "it is of cupy"),
        ("[]", "no format"),
        ("{", "not JSON"),
        ('{"format": 1}', "not those"),
    ],
)
def test_a_foreign_baseline_is_refused(tmp_path, content, cause):
    (tmp_path / "old.json").write_text(content)
    cases, printed = probe(tmp_path, "--baseline", tmp_path / "old.json", status=2)
    assert (cases, cause in printed, "old.json" in printed) == ({}, True, True)


@pytest.mark.parametrize(
    ("target", "options", "cause"),
    [
        ("torch:mps", [], "torch:mps cannot be used"),
        ("truespan:cuda:99", [], "DeviceError"),
        ("numpy", ["--python", "/no/such/python"], "cannot start"),
        ("numpy", ["--python", "false"], "exit status: 1"),
        ("numpy", ["--only", "nothing"], "no op, kind or case"),
        ("numpy", ["--html", "/no/such/folder/page.html"], "cannot write"),
        ("tensorflow", [], "give numpy"),
    ],
)
def test_what_cannot_run_says_why(tmp_path, target, options, cause):
    if (target, sys.platform) == ("torch:mps", "darwin"):
        pytest.skip("a Mac has that device")
    assert cause in probe(tmp_path, *options, target=target, status=2)[1]


def test_ctrl_c_keeps_the_results_so_far(tmp_path):
    options = ["--target", "numpy", "--only", "add/grid,sqrt/grid", "--json", tmp_path / "report.json"]
    options += ["--junit", tmp_path / "junit.xml"]
    with subprocess.Popen([*COMMAND, *options], stdout=subprocess.PIPE, text=True, env=PLANTED) as process:
        next(line for line in process.stdout if "add/grid" in line)
        time.sleep(1)
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 2
    report = json.loads((tmp_path / "report.json").read_text())
    assert (report["complete"], [case["op"] for case in report["cases"]]) == (False, ["add"])
    assert ElementTree.parse(tmp_path / "junit.xml").find(".//error") is not None


def test_truespan_comes_out_clean_in_every_op(tmp_path, device):
    if "software" in ts.devices()[ts.devices().index(need(device))].detail:
        # It would take minutes over every op.
        cases, _ = probe(
            tmp_path, "--only", "add/grid,take/grid,sum/batch", target=f"truespan:{device}", status=0
        )
        assert [case["verdict"] for case in cases.values()] == ["right"] * 3
        return
    cases, _ = probe(tmp_path, "--quick", target=f"truespan:{device}", status=0)
    assert {case["verdict"] for case in cases.values()} == {"right"}
    ops = {name for name in ts.__all__ if type(getattr(ts, name)) is type(ts.add)}
    assert ops - {case["op"] for case in cases.values()} == {
        "arange",
        "asarray",
        "check",
        "explain",
        "split",
        "synchronize",
    }


KNOWN = {
    "numpy": {"column-mean/accumulator/f32/2^24"},
    "mlx:cpu": {
        "softmax/accumulator/f16/2^11",
        "softmax/accumulator/bf16/2^8",
        "whole-mean/accumulator/f32/2^24",
    },
}


@pytest.mark.parametrize("target", ["numpy", "torch:cpu", "mlx:cpu", "jax:cpu"])
def test_each_framework_is_spoken_to_rightly(tmp_path, target):
    """A control that is not right shows an op that the probe spells wrongly."""
    pytest.importorskip(target.partition(":")[0])
    known = KNOWN.get(target, set())
    # With so little memory, only the controls of the larger cases run.
    cases, _ = probe(
        tmp_path, "--only", "grid,hidden,pad/span/f32", "--max-memory", "1M", target=target, status=0
    )
    details = {name: case["detail"] for name, case in cases.items() if case["verdict"] != "right"}
    assert {name: text for name, text in details.items() if not re.search("has no|it needs", text)} == {}
    if known:
        cases, _ = probe(tmp_path, "--only", ",".join(known), target=target, status=1)
        assert {name for name, case in cases.items() if case["verdict"] == "wrong"} == known
