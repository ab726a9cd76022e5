"""Reruns every benchmark and prints its tables. Run it alone: it takes about two hours on two cores.

python -m tools.bench_all [--write] [NAME ...]

With --write, the tables also replace those between `<!-- bench_NAME -->` and `<!-- end -->` in the manual.
"""

import re
import subprocess
import sys
from pathlib import Path

from tools import benchmarking

ROOT = Path(__file__).resolve().parents[1]


def with_tables(page: str, name: str, tables: str) -> str:
    section = re.compile(rf"(<!-- bench_{name} -->).*?(<!-- end -->)", re.DOTALL)
    return section.sub(lambda markers: f"{markers[1]}\n\n{tables.strip()}\n\n{markers[2]}", page)


def update_manual(name: str, tables: str) -> None:
    for page in (ROOT / "docs").glob("*.md"):
        text = page.read_text(encoding="utf-8")
        if (updated := with_tables(text, name, tables)) != text:
            page.write_text(updated, encoding="utf-8")


def main() -> None:
    every = sorted({path.stem.removeprefix("bench_") for path in (ROOT / "tools").glob("bench_*.py")} - {"all"})
    parser = benchmarking.parser(__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(every)}")
    parser.add_argument("--write", action="store_true")
    options = parser.parse_args()
    shared = ["--corpus", str(options.corpus), *(["--python310", options.python310] if options.python310 else [])]
    failed = []
    for name in options.names or every:
        command = [sys.executable, "-m", f"tools.bench_{name}", *shared]
        done = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True)
        print(f"## {name}\n\n{done.stdout}", flush=True)
        if done.returncode:
            failed.append(name)
        elif options.write:
            update_manual(name, done.stdout)
    if failed:
        sys.exit(f"These benchmarks failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
