"""The program that `thalassa optimize` becomes. Its first argument is the server's binary."""

import os
import sys

if __name__ == "__main__":
    sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)))

    from thalassa.optimize.main import main

    sys.exit(main(sys.argv[1], sys.argv[2:]))
