"""show-config, env and check."""

import json
import re
import sys

import torch

from harness import ROOT


def test_show_config_gives_versions_and_remedies(workspace):
    variables = {"OPTAPE_MUSA_ARCH_LIST": "2.2 3.1"}
    config = json.loads(workspace.optape("show-config", "--json", env=variables).stdout)
    assert config["torch_version"] == torch.__version__
    assert config["python_version"] == sys.version.split()[0]
    assert (config["musa_arch_list"], config["musa_arch_source"]) == ("22 31", "env")
    assert config["jit_stats"]["total"] == len(list(ROOT.glob("modules/*.json")))
    assert {k for k, v in config.items() if v == "Not installed"} <= set(config["remedies"])
    text = workspace.optape("show-config", env={"OPTAPE_PYTHON": "missing"}).stdout
    assert re.search(r"torch_version +Not installed \(install", text)


def test_env_the_manual_and_the_code_share_one_table(workspace):
    assert (
        workspace.optape("env", "--markdown").stdout in (ROOT / "docs/environment.md").read_text()
    )
    table = json.loads(workspace.optape("env", "--json", env={"MATE_LOGLEVEL": "3"}).stdout)
    assert [table["OPTAPE_LOGLEVEL"][key] for key in ("value", "default")] == ["3", "0"]
    sources = [*ROOT.glob("src/**/*.cc"), *ROOT.glob("python/**/*.py")]
    named = {name for path in sources for name in re.findall(r'"(OPTAPE_\w+)"', path.read_text())}
    assert named <= set(table)


def test_check_runs_each_engine(workspace):
    finished = workspace.optape("check")
    assert finished.status == 0, finished.stdout
    engines = re.findall(r"ok +engine (\S+): .* passes", finished.stdout)
    assert engines[:4] == ["cpu", "torch", "iree", "module:matmul"]


def test_an_absent_engine_only_warns(workspace):
    workspace.command(sys.executable, "-m", "venv", "--without-pip", "bare")
    finished = workspace.optape("check", env={"OPTAPE_PYTHON": "bare/bin/python"})
    assert finished.status == 0, finished.stdout
    warned = re.findall(r"warning +engine (\S+):", finished.stdout)
    assert [engine for engine in warned if engine != "cuda"] == [
        "torch",
        "iree",
        "module:matmul",
    ]


def test_torch_musa_beside_a_plain_tvm_ffi_is_an_error(workspace):
    workspace.write("site/torch_musa.py", "__version__ = '2.9'")
    finished = workspace.optape("check", env={"PYTHONPATH": "site"})
    assert finished.status == 1
    assert re.search(r"error +tvm-ffi: .* is no MUSA build", finished.stdout)
