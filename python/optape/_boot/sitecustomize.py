"""Python imports this at start-up, because `optape run` puts this folder on PYTHONPATH.

Any Python that the program starts reads it, so it keeps to syntax that they all accept.
"""

import os
import sys

_OLDEST_PYTHON = (3, 9)


def _start():
    # type: () -> None
    here = os.path.dirname(os.path.abspath(__file__))
    is_recorded, is_traced = "OPTAPE_RECORD" in os.environ, "OPTAPE_TRACE" in os.environ
    if sys.version_info >= _OLDEST_PYTHON and (is_recorded or is_traced):
        __import__("_optape_loader").load_package()
        if is_traced:
            for module in ("optape._hook.exports", "optape._hook.compile_sites"):
                __import__(module, fromlist=["follow"]).follow()
        if is_recorded:
            __import__("optape._hook.startup", fromlist=["start"]).start()
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]

    # The program's own sitecustomize, if it has one, takes this one's place.
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        sys.modules["sitecustomize"] = ours
        if getattr(error, "name", "sitecustomize") != "sitecustomize":
            raise


_start()
