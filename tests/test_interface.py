"""The public names, held against stored/interface.txt so that a removal shows.

A released line may only gain optional arguments or fields at its end. TRUESPAN_RENEW=1 rewrites the list.
"""

import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import truespan as ts
import truespan.distributed

ROOT = Path(__file__).parent.parent
LIST = ROOT / "tests/stored/interface.txt"
# Which other special methods a class lists depends on Python's version.
PROTOCOLS = re.compile(r"__(array|dlpack\w*|[gs]etitem|len|r?matmul|enter|exit|lt|le|gt|ge)__")


def signature(function):
    plain = inspect.Parameter.empty
    found = inspect.signature(function)
    parameters = [each.replace(annotation=plain) for each in found.parameters.values()]
    return found.replace(parameters=parameters, return_annotation=plain)


def python_names():
    for module in (ts, ts.random, truespan.distributed):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            if not inspect.isclass(value):
                yield f"{path}{signature(value) if callable(value) else ''}"
                continue
            yield f"{path}: {', '.join(base.__name__ for base in value.__bases__)}"
            for member in sorted({*vars(value), *inspect.get_annotations(value)}):
                if not member.startswith("_"):
                    found = getattr(value, member, None)
                    yield f"{path}.{member}{signature(found) if callable(found) else ''}"
                elif PROTOCOLS.fullmatch(member):
                    yield f"{path}.{member}"


def c_declarations():
    header = (ROOT / "include/truespan.h").read_text()
    yield from re.findall(r"#define (TRUESPAN_\w+ \d+)", header)
    code = " ".join(re.sub(r"(?s)/\*.*?\*/|//[^\n]*|#[^\n]*", "", header).split())
    yield from re.findall(r"TRUESPAN_\w+ = \d+", code)
    for name, fields in re.findall(r"typedef struct (\w+) \{ (.*?); \}", code):
        yield from (f"{name}[{at}] {field}" for at, field in enumerate(fields.split("; ")))
    for result, name, parameters in re.findall(r"([\w ]+[ *])(truespan_\w+)\((.*?)\)", code):
        yield f"{name}({parameters.replace('struct ', '')}) -> {result.replace('enum ', '').strip()}"


def command_lines(*words):
    text = subprocess.check_output([sys.executable, "-m", "truespan", *words, "--help"], text=True)
    positionals = re.findall(r"(?m)^  ([<\[]\w+[>\]]\S*)", text)
    flags = re.findall(r"(?m)^ {2,6}(?:(-\w), )?(--[\w-]+)", text)
    yield " ".join(["truespan", *words, *positionals, *(flag for pair in flags for flag in pair if flag)])
    for section in re.findall(r"(?ms)^(?:Commands|Ops):\n(.*?)\n\n", text):
        for word in re.findall(r"(?m)^  (?!help)(\w+)", section):
            yield from command_lines(*words, word)


def test_the_interface_is_the_listed_one():
    parts = {"python": python_names(), "c": c_declarations(), "command": command_lines()}
    current = [f"{part} {line}" for part, lines in parts.items() for line in lines]
    if "TRUESPAN_RENEW" in os.environ:
        LIST.write_text("\n".join(current) + "\n")
    listed = LIST.read_text().splitlines()
    assert [line for line in listed if line not in current] == [], "these were removed or changed"
    assert [line for line in current if line not in listed] == [], "list these with TRUESPAN_RENEW=1"
