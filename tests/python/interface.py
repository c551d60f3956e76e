"""The commands, flags, keys and names that optape offers, a line for each."""

import ctypes
import functools
import inspect
import json
import re
from pathlib import Path

import optape
from perfdb_rows import write_table

FIXTURE = Path(__file__).parents[1] / "fixtures/tape-1"
LOG = """\
V0101 00:00:00.000000 1 a.py:1] {"dynamo_start": {"stack": []}, IDS}
V0101 00:00:01.000000 1 a.py:1] {"compilation_metrics": {"fail_type": "E", "fail_reason": "r"}, IDS}
""".replace("IDS", '"frame_id": 0, "frame_compile_id": 0, "attempt": 0')
# Their keys are the user's words, or depend on the machine.
OPEN_ENDED = ("arguments", "writes", "remedies", "devices", "losses", "unknown_kinds", "phases")


def commands_and_flags(workspace):
    script = workspace.optape("completion", "bash").stdout
    return {name: words.split() for name, words in re.findall(r"' (.*) '\*\) words='(.*)'", script)}


def _keys(value, path):
    if isinstance(value, list):
        for item in value:
            yield from _keys(item, path + "[]")
    elif isinstance(value, dict) and not path.endswith(OPEN_ENDED):
        for key, item in value.items():
            yield f"{path}.{key}"
            yield from _keys(item, f"{path}.{key}")


def _json_lines(workspace):
    table = write_table(workspace.folder, "RmsNorm", "h3,96 h96 > h3,96 f3,1")
    log = workspace.write("a.log", LOG)
    for name, *words in [
        ("verify", FIXTURE),
        ("verify", FIXTURE, "--shard=0/1"),
        ("replay", FIXTURE, "--engine=cpu", "--repeat=2"),
        ("bench", FIXTURE, "--op=mm", "--max-time=0.01"),
        ("list", FIXTURE),
        ("show", FIXTURE, "0:0"),
        ("diff", FIXTURE, FIXTURE),
        ("report", log),
        ("perfdb", "replay", f"--database-path={table}", "--repeat-count=1"),
        ("show-config",),
    ]:
        printed = workspace.optape(name, *words, "--json").stdout
        yield from _keys(json.loads(printed), f"json {name} ")


def _c_lines():
    header = Path(optape.__file__).with_name("include").joinpath("optape/optape.h").read_text()
    header = " ".join(re.sub(r"/\*.*?\*/", "", header, flags=re.DOTALL).split())
    library = ctypes.CDLL(Path(optape.__file__).with_name("liboptape.so"))
    for declaration, name in re.findall(r"OPTAPE_API ([^;_]+[^;(]*?(optape_\w+)\([^;]*);", header):
        assert hasattr(library, name)
        yield "c " + declaration.replace("( ", "(")
    yield from (f"c {constant}" for constant in re.findall(r"OPTAPE_\w+ = -?\d+", header))


def _python_lines(thing, name):
    yield f"python {name}"
    if inspect.isfunction(thing):
        for place, own in enumerate(inspect.signature(thing).parameters.values()):
            is_placed = own.kind <= own.POSITIONAL_OR_KEYWORD
            yield f"python {name}({own.replace(annotation=own.empty)})" + f" at {place}" * is_placed
    elif inspect.isclass(thing) or inspect.ismodule(thing):
        fields = getattr(thing, "__annotations__", {}) if inspect.isclass(thing) else {}
        for member in getattr(thing, "__all__", {**vars(thing), **fields}):
            if not member.startswith("_"):
                yield from _python_lines(getattr(thing, member, None), f"{name}.{member}")


@functools.cache
def _words_of_the_docs():
    root = Path(__file__).parents[2]
    pages = [root / "README.md", *root.glob("docs/**/*.md")]
    text = "".join(page.read_text() for page in pages if page.name != "architecture.md")
    code = re.findall(r"```.*?```|`[^`]+`|^    [^\n]*", text, flags=re.DOTALL | re.MULTILINE)
    return set(re.findall(r"[\w-]+", " ".join(code)))


def is_documented(line):
    """Whether the user docs name it as code. They refer to the C header as a whole."""
    kind, rest = line.split(" ", 1)
    if kind == "python":
        names = re.findall(r"\w+", re.split(r"=|\) at ", rest)[0])
    elif kind == "json":
        names = re.findall(r"\w+", rest.split(" ", 1)[1])
    else:
        names = rest.split()
    return kind == "c" or _words_of_the_docs().issuperset(names)


def describe(workspace):
    known = commands_and_flags(workspace)
    lines = {f"command {name} {word}" for name, words in known.items() for word in words}
    lines |= {
        f"variable {v}"
        for v in re.findall(r"`(OPTAPE_\w+)`", workspace.optape("env", "--markdown").stdout)
    }
    lines |= {*_json_lines(workspace), *_c_lines(), *_python_lines(optape, "optape")}
    lines |= {
        f"python optape.Call.{name}" for name in dir(optape.open(FIXTURE)[0]) if name[0] != "_"
    }
    return {" ".join(line.split()) for line in lines}
