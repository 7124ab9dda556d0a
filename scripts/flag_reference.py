"""Usage: flag_reference.py THALASSA PAGE

Rewrites PAGE, from its marker on, with the flags that `THALASSA serve --help` prints.
"""

import re
import subprocess
import sys
from pathlib import Path

MARKER = "<!-- `make docs` generates the rest from src/cli/flags/serve_flags.c. -->\n"
GROUP = re.compile(r"^(\S.*):\n((?:  .*\n)+)", re.MULTILINE)
FLAG = re.compile(r"^  (--\S+)\n((?:      .*\n)+)", re.MULTILINE)
# A default value, or a word that is a flag, a setting or holds Markdown's own punctuation.
CODE = re.compile(r"(?<=Default: )\S+(?=\.)|(?<!\S)(?=--|\S*[_=*])\S+?(?=[.,;:]?(?:\s|$))")


def row(flag: str, description: str) -> str:
    cells = f"`{flag}`", CODE.sub(r"`\g<0>`", " ".join(description.split()))
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |\n"


def tables(help_text: str) -> str:
    return "".join(
        f"\n## {title}\n\n| Flag | Meaning |\n|---|---|\n"
        + "".join(row(*each) for each in FLAG.findall(flags))
        for title, flags in GROUP.findall(help_text)
    )


def main(binary: str, page: Path) -> None:
    introduction, marker, _ = page.read_text().partition(MARKER)
    if not marker:
        sys.exit(f"{page} lacks the line {MARKER}")
    help_text = subprocess.check_output([binary, "serve", "--help"], text=True)
    page.write_text(introduction + MARKER + tables(help_text))


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(sys.argv[1], Path(sys.argv[2]))
