"""Runs exported tests as their receiver would."""

import sys

# Any import of optape then fails.
_PRELUDE = "import runpy, sys; sys.modules['optape'] = None; sys.argv[:] = sys.argv[1:]; "


def run_script(workspace, path, env=None):
    code = _PRELUDE + "runpy.run_path(sys.argv[0], run_name='__main__')"
    return workspace.command(sys.executable, "-c", code, path, env=env)


def run_pytest(workspace, path, env=None):
    code = _PRELUDE + "runpy.run_module('pytest', run_name='__main__')"
    words = ["pytest", "-q", "--tb=line", "-p", "no:cacheprovider", path]
    return workspace.command(sys.executable, "-c", code, *words, env=env)
