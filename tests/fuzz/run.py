"""Runs the fuzz programs of a build, and reports how far each got into its parsers."""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from programs import PROGRAMS, Program

LIMITS = ("-max_len=8192", "-timeout=30", "-malloc_limit_mb=64", "-rss_limit_mb=2048")
# Below this share of its parsers' lines, a program has lost its way in: its seeds need mending.
LEAST_COVERAGE = 0.6


@dataclass
class Outcome:
    line: str
    problem: str = ""


def prepare(program: Program, folder: Path) -> list[str]:
    """Writes the seeds and the dictionary, and returns the arguments that name them."""
    corpus, seeds, dictionary = folder / "corpus", folder / "seeds", folder / "dictionary"
    corpus.mkdir(parents=True, exist_ok=True)
    shutil.rmtree(seeds, ignore_errors=True)
    seeds.mkdir()
    for number, seed in enumerate(program.seeds()):
        (seeds / str(number)).write_bytes(seed)
    words = ("".join(f"\\x{byte:02x}" for byte in word) for word in program.words)
    dictionary.write_text("".join(f'"{word}"\n' for word in words))
    return [f"-dict={dictionary}", f"-artifact_prefix={folder}/", str(corpus), str(seeds)]


def count_lines(program: Program, binary: Path, folder: Path) -> tuple[int, int]:
    """Those of its parsers that ran, and all. Also writes the parsers with each line's count."""
    profile = folder / "profile"
    subprocess.run(["llvm-profdata", "merge", folder / "profile.raw", "-o", profile], check=True)
    subject = [str(binary), f"-instr-profile={profile}"]
    summary = subprocess.check_output(["llvm-cov", "export", "-summary-only", *subject])
    files = json.loads(summary)["data"][0]["files"]
    lines = {f["filename"]: f["summary"]["lines"] for f in files}
    lines = {path: count for path, count in lines.items() if re.search(program.sources, path)}
    with open(folder / "coverage", "wb") as file:
        subprocess.run(["llvm-cov", "show", *subject, *lines], stdout=file, check=True)
    return sum(n["covered"] for n in lines.values()), sum(n["count"] for n in lines.values())


def fuzz(build: Path, name: str, seconds: int) -> Outcome:
    program, binary, folder = PROGRAMS[name], build / f"bin/{name}_fuzz", build / name
    command = [str(binary), *LIMITS, f"-max_total_time={seconds}", *prepare(program, folder)]
    command += ["-close_fd_mask=3", "-print_final_stats=1", "-print_funcs=0"]
    env = {"UBSAN_OPTIONS": "print_stacktrace=1", **os.environ}
    env["LLVM_PROFILE_FILE"] = str(folder / "profile.raw")
    with open(folder / "log", "wb") as file:
        status = subprocess.call(command, stderr=file, env=env)
    log = (folder / "log").read_text(errors="replace")
    if status != 0:
        found = re.search(r"Test unit written to (\S+)", log)
        cause = re.search(r"^.*(PROPERTY FAILED|runtime error|ERROR)(.*\n){1,16}", log, re.M)
        problem = f"{name} failed; see {folder}/log\n{cause[0] if cause else ''}"
        return Outcome("FAILED", problem + (f"To reproduce: {binary} {found[1]}" if found else ""))
    runs = int(re.findall(r"number_of_executed_units: (\d+)", log)[-1])
    covered, total = count_lines(program, binary, folder)
    share = covered / max(total, 1)
    line = f"{runs:>11,} executions, {covered:>4} of {total:>4} lines ({share:.0%})"
    return Outcome(line, f"{name} reaches too little of its parsers" * (share < LEAST_COVERAGE))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("names", nargs="*", choices=list(PROGRAMS))
    parser.add_argument("--seconds", type=int, required=True, help="for each program")
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_intermixed_args()
    if options.seconds < 1:
        parser.error("give each program at least one second")
    names = options.names or list(PROGRAMS)
    print(f"fuzzing {', '.join(names)}: {options.seconds} s each, {options.jobs} at a time")
    problems = []
    with ThreadPoolExecutor(options.jobs) as pool:
        outcomes = pool.map(lambda name: fuzz(options.build, name, options.seconds), names)
        for name, outcome in zip(names, outcomes, strict=True):
            print(f"{name:<8} {outcome.line}", flush=True)
            problems += [outcome.problem] if outcome.problem else []
    sys.exit("\n\n".join(problems) or None)


if __name__ == "__main__":
    main()
