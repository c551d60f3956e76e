"""`python -m optape`: the optape command, with this interpreter for its workers."""

import os
import signal
import sys

if __name__ == "__main__":
    os.environ.setdefault("OPTAPE_PYTHON", sys.executable)
    # Python ignores these, and the recorded program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    os.execv(os.path.join(os.path.dirname(__file__), "optape"), ["optape", *sys.argv[1:]])
