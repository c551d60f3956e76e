"""Sample files that other tools wrote. They lie beside the checkout, and are never changed."""

import os
from pathlib import Path

import pytest

from harness import ROOT

_FOLDER = Path(os.environ.get("OPTAPE_TEST_DATA", ROOT.parent / "shared" / "data"))


def shared_data(name):
    path = _FOLDER / name
    if not path.exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"no {path}")
    return path
