"""The C library, as installed: its example, and the programs in crates/capi/tests."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import truespan as ts
from frameworks import need
from test_docs import snippets

ROOT = Path(__file__).parent.parent
PROGRAMS = ROOT / "crates/capi/tests"
EXAMPLE = ROOT / "examples/attention.c"
STRICT = ["-Wall", "-Wextra", "-Werror"]


def run(*arguments, **options):
    if not shutil.which(arguments[0]):
        pytest.skip(f"{arguments[0]} is not installed")
    done = subprocess.run(arguments, capture_output=True, text=True, timeout=1800, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Where the library is installed. TRUESPAN_C_PREFIX names such a place for a machine without Rust."""
    if "TRUESPAN_C_PREFIX" in os.environ:
        return Path(os.environ["TRUESPAN_C_PREFIX"])
    folder = tmp_path_factory.mktemp("prefix")
    run(ROOT / "scripts/install-c", folder)
    return folder


def flags(prefix, *options):
    return run("pkg-config", *options, prefix / "lib/pkgconfig/truespan.pc").split()


@pytest.fixture
def build(prefix, tmp_path):
    def build(source, *options):
        linking = [
            *flags(prefix, "--cflags", "--libs"),
            f"-Wl,-rpath,{prefix}/lib",
            "-lm",
            "-ldl",
            "-pthread",
        ]
        run("cc", "-std=c11", "-g", *STRICT, *options, source, *linking, "-o", tmp_path / source.stem)
        return tmp_path / source.stem

    return build


def test_every_op(build, device):
    assert run(build(PROGRAMS / "ops.c"), device) == f"{ts.__version__} on {device}\n"


def test_the_example(build, device):
    printed = run(build(EXAMPLE), device, "70", "2")
    assert f"on {device}" in printed
    assert "With a NaN planted in token 69" in printed


@pytest.mark.parametrize(
    "program", [EXAMPLE, PROGRAMS / "ops.c", PROGRAMS / "errors.c"], ids=lambda path: path.name
)
def test_under_valgrind(build, program):
    checks = ["--error-exitcode=9", "--leak-check=full", "--errors-for-leak-kinds=definite"]
    # Optimised safe Rust may compare the payload of a None and then ignore it, which valgrind misreads.
    checks += ["--undef-value-errors=no"] * (program.name == "ops.c")
    run("valgrind", "--quiet", *checks, build(program), "cpu", "70", "2")


def test_the_manuals_program(build, tmp_path):
    (tmp_path / "manual.c").write_text(*snippets("docs/c.md", "c"))
    assert run(build(tmp_path / "manual.c")) == "21 43\n"


def test_bad_arguments(build):
    run(build(PROGRAMS / "errors.c"))


def test_cuda_memory_follows_the_callers_stream(build):
    need("cuda")
    run("timeout", "60", build(PROGRAMS / "stream.c"))


def test_the_static_library(prefix, tmp_path):
    libraries = flags(prefix, "--cflags", "--libs", "--static")
    libraries[libraries.index("-ltruespan")] = prefix / "lib/libtruespan.a"
    run("cc", EXAMPLE, *libraries, "-o", tmp_path / "static")
    assert "are right" in run(tmp_path / "static", "cpu", "9", "1")


def test_dlpacks_own_header_serves_as_well(build):
    places = (Path(torch.__file__).parent, Path(sys.prefix))
    real = next(file for place in places for file in place.glob("include/ATen/dlpack.h"))
    run(build(PROGRAMS / "ops.c", "-include", real))


def test_the_header_is_cpp_too(prefix):
    run(
        "c++",
        "-fsyntax-only",
        *STRICT,
        *flags(prefix, "--cflags"),
        "-xc++",
        "-",
        input="#include <truespan.h>",
    )


def test_clang_imports_the_module(prefix, tmp_path):
    program = (
        "#pragma clang module import Truespan\nDLTensor x;\nconst char *(*f)(void) = truespan_version;\n"
    )
    modules = ["-fmodules", f"-fmodules-cache-path={tmp_path}", *flags(prefix, "--cflags")]
    run("clang", "-fsyntax-only", *STRICT, *modules, "-xc", "-", input=program)


def test_the_library_the_header_and_the_tests_have_every_op(prefix):
    declared = set(re.findall(r"\btruespan_(\w+)\(", (ROOT / "include/truespan.h").read_text()))
    if sys.platform == "linux":
        symbols = run("nm", "--dynamic", "--defined-only", prefix / "lib/libtruespan.so").splitlines()
        assert {line.split()[-1] for line in symbols} == {f"truespan_{name}" for name in declared}
    ops = {name for name in ts.__all__ if type(getattr(ts, name)) is type(ts.add)}
    assert ops - declared == {"asarray", "explain", "synchronize"}
    tried = set(re.findall(r"(?:\btruespan_|\), )(\w+)[(,]", (PROGRAMS / "ops.c").read_text()))
    assert declared - tried == {"message"}
