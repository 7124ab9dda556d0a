"""Builds Debian's source of cmocka into .deps/envs/aarch64, unless it is there.

apt works in a scratch folder, so this needs no root and changes nothing in the system.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PREFIX = (ROOT / ".deps").resolve() / "envs/aarch64"
# What our tests take from cmocka 2, for a Debian that has cmocka 1.
CATCH_UP = """#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#define assert_uint_in_range assert_in_range
"""


def run(*command: str | Path, cwd: Path) -> str:
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        sys.exit(f"{command[0]} failed while building cmocka:\n{result.stdout}{result.stderr}")
    return result.stdout


def fetch(folder: Path) -> Path:
    form = "--format=deb-src [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] "
    form += "$(REPO_URI) $(RELEASE) main"
    query = ("apt-get", "indextargets", form, "Label: Debian", "Identifier: Packages")
    sources = set(run(*query, cwd=folder).splitlines()) if shutil.which("apt-get") else set()
    if not sources:
        sys.exit(
            f"cmocka for aarch64 is missing; on Debian run `apt-get update`, and elsewhere "
            f"install it into {PREFIX}"
        )
    (folder / "sources.list").write_text("".join(f"{line}\n" for line in sources))
    (folder / "lists/partial").mkdir(parents=True)
    settings = {
        "Dir::Etc::SourceList": folder / "sources.list",
        "Dir::Etc::SourceParts": "-",
        "Dir::State::Lists": folder / "lists",
        "Dir::Cache": folder,
    }
    apt = ["apt-get", *(f"--option={name}={value}" for name, value in settings.items())]
    run(*apt, "update", cwd=folder)
    run(*apt, "source", "--download-only", "cmocka", cwd=folder)
    run("tar", "-xf", next(folder.glob("cmocka_*.orig.tar.?z")), cwd=folder)
    return next(folder.glob("cmocka-*/"))


def main() -> None:
    if (PREFIX / "lib/pkgconfig/cmocka.pc").exists():
        return
    flags = (
        f"--toolchain={ROOT}/cmake/Aarch64.cmake",
        f"--install-prefix={PREFIX}",
        "-DCMAKE_INSTALL_LIBDIR=lib",
        "-DCMAKE_POLICY_VERSION_MINIMUM=3.5",
        "-DWITH_EXAMPLES=OFF",
    )
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        run("cmake", "-S", fetch(folder), "-B", "build", "-G", "Ninja", *flags, cwd=folder)
        run("ninja", "-C", "build", "install", cwd=folder)
    header = PREFIX / "include/cmocka.h"
    if "assert_uint_in_range" not in (text := header.read_text()):
        header.write_text(CATCH_UP + text)


if __name__ == "__main__":
    main()
