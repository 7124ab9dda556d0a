"""Runs the benchmarks. The exit status is 0 only if every target is passed."""

import argparse
import importlib
import os
import pkgutil
import re
import sys
import tempfile
from pathlib import Path

from . import cases, chart
from .measure import Settings, Verdict


def parse_arguments() -> argparse.Namespace:
    known = [module.name for module in pkgutil.iter_modules(cases.__path__)]
    parser = argparse.ArgumentParser(prog="bench", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(known)} (default: all)")
    parser.add_argument("--pairs", type=int, default=10, help="samples a result (default: 10)")
    parser.add_argument("--seconds", type=int, default=3, help="length of a run (default: 3)")
    parser.add_argument("--save", type=Path, help="a folder that collects samples and their chart")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(known):
        parser.error(f"no benchmark is called {unknown.pop()}; choose from {', '.join(known)}")
    if min(arguments.pairs, arguments.seconds) < 1:
        parser.error("--pairs and --seconds must be at least 1")
    arguments.names = arguments.names or known
    return arguments


def processor_name() -> str:
    match = re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return match[1] if match else os.uname().machine


def main() -> int:
    arguments = parse_arguments()
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        sys.exit("bench: needs two cores, one for the server and one for the client")
    client_core, server_core = cores[:2]
    os.sched_setaffinity(0, {client_core})  # Clients inherit this.
    print(f"{processor_name()}; server on core {server_core}, client on core {client_core}")

    passed = True
    for name in arguments.names:
        case = importlib.import_module(f"{cases.__name__}.{name}")
        print(f"\n{name}: {(case.__doc__ or '').splitlines()[0]}", flush=True)
        with tempfile.TemporaryDirectory(prefix="thalassa-bench-") as scratch:
            settings = Settings(arguments.pairs, arguments.seconds, server_core, Path(scratch))
            results = []
            for result in case.run(settings):
                print(result, flush=True)
                passed &= result.verdict in (Verdict.PASS, Verdict.NO_TARGET)
                results.append(result)
        if arguments.save:
            chart.save(arguments.save, name, results)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
