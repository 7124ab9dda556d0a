"""The program that the server runs for each instance of a Python model."""

import os
import sys

if __name__ == "__main__":
    # Python has usually put this folder first already; the worker counts on it being there once.
    here = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [here, *(path for path in sys.path if path != here)]

    from thalassa.worker.main import main

    main()
elif __name__ == "__mp_main__":
    from thalassa.worker import spawned

    spawned.prepare()
