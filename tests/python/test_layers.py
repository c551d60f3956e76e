import sys

from harness import ROOT


def test_the_layer_check_refuses_includes_that_go_up_or_sideways(workspace):
    workspace.write(
        "tape/a.cc", '#include "core/a.h"\n#include "tape/a.h"\n#include <fmt/core.h>\n'
    )
    command = [sys.executable, ROOT / "scripts/check_layers.py", "."]
    assert workspace.command(*command).status == 0
    workspace.write(
        "tape/b.h", '#include "ops/a.h"\n#include <kernels/a.h>\n#include "../cli/a.h"\n'
    )
    refused = workspace.command(*command)
    assert refused.status == 1
    assert [line.split()[-1] for line in refused.stderr.splitlines()] == ["ops", "kernels", ".."]


def test_the_layer_check_refuses_two_types_of_one_name(workspace):
    for name in ("tape/a.h", "core/b.h"):
        workspace.write(name, "namespace optape {\nstruct Record {};\n}\n")
    refused = workspace.command(sys.executable, ROOT / "scripts/check_layers.py", ".")
    assert refused.refuses("also defines Record")
