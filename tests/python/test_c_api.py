import re
from pathlib import Path

import pytest

import optape
from harness import ROOT

PROGRAM = """
#include <math.h>
#include <optape/optape.h>
#include <stddef.h>

static void my_exp(const float* x, float* y, int count) {{
  for (int i = 0; i < count; ++i) y[i] = {kernel};
}}

int main(void) {{
  float x[4] = {{0.1f, 0.2f, 0.3f, 0.4f}}, y[4];
  {example}
}}
"""


@pytest.mark.parametrize(("kernel", "verdict"), [("expf(x[i])", "pass"), ("1 + x[i]", "fail")])
def test_the_manuals_example_compiles_as_c_and_is_judged(workspace, kernel, verdict):
    example = re.search(r"```c\n(.*?)```", (ROOT / "docs/c-api.md").read_text(), re.DOTALL)[1]
    workspace.write("main.c", PROGRAM.format(kernel=kernel, example=example))
    package = Path(optape.__file__).parent
    flags = [f"-I{package}/include", f"-L{package}", f"-Wl,-rpath,{package}", "-loptape", "-lm"]
    built = workspace.command("cc", "-std=c99", "-Wall", "-Werror", "main.c", *flags)
    assert built.status == 0, built.stderr
    assert workspace.command("./a.out").status == 0
    assert [call["verdict"] for call in workspace.verify(source="tape").calls()] == [verdict]
