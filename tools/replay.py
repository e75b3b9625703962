"""Shows how a change alters generated code: `python tools/replay.py [COMMIT]`.

It renders the standard library, its gradients and its graphs for AVX2 and CUDA, with this checkout and with
the commit, and prints the difference. A refactor should leave none.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def render(tree: Path, specs: Path, output: Path, devices: str) -> None:
    options = ["--emit", "c", "--gradients", "--isa", "avx2", "--device", devices]
    options += ["--cuda-arch", "sm_80"] * ("cuda" in devices)
    subprocess.run(
        [sys.executable, "-m", "opkiln", "build", specs, "-o", output, *options],
        env=os.environ | {"PYTHONPATH": str(tree / "codegen")},
        stdout=subprocess.DEVNULL,
        check=True,
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit", nargs="?", default="HEAD")
    parser.add_argument("--specs", type=Path, default=ROOT / "specs", help="default: the standard library")
    parser.add_argument("--device", default="cpu,cuda", help="default: cpu,cuda")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        archive = subprocess.run(
            ["git", "archive", options.commit], cwd=ROOT, capture_output=True, check=True
        )
        (folder / "tree").mkdir()
        subprocess.run(["tar", "-x", "-C", folder / "tree"], input=archive.stdout, check=True)
        for side, tree in (("old", folder / "tree"), ("new", ROOT)):
            render(tree, options.specs, folder / side, options.device)
        return subprocess.run(["diff", "-ru", "--exclude=.*", "old", "new"], cwd=folder).returncode


if __name__ == "__main__":
    sys.exit(main())
