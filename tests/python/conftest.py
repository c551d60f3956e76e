from pathlib import Path

import pytest
import torch

from harness import Workspace


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup():
    """Each test and its fixtures draw the same data, whatever ran before."""
    torch.default_generator.manual_seed(0)


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path)


@pytest.fixture(scope="module")
def shared_workspace(tmp_path_factory):
    return Workspace(tmp_path_factory.mktemp("shared"))


@pytest.fixture(scope="session", autouse=True)
def private_build_cache(tmp_path_factory):
    folder = tmp_path_factory.mktemp("builds")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPTAPE_WORKSPACE_BASE", str(folder))
        patch.setenv("OPTAPE_AOT_DIR", str(folder / "aot"))
        patch.delenv("OPTAPE_MODULE_PATH", raising=False)
        yield


@pytest.fixture
def libraries():
    """The environment in which a worker finds the stand-in libraries."""
    return {"PYTHONPATH": str(Path(__file__).with_name("libraries"))}
