"""Checks ONNX import and export against ONNX's own tests and against ONNX Runtime.

    python3 tools/onnx_check nodes     the backend tests of Debian's libonnx-testdata
    python3 tools/onnx_check newer     the cases that the `onnx` package generates, which reach later opsets
    python3 tools/onnx_check graphs    control flow, open dimensions and corners, against ONNX Runtime
    python3 tools/onnx_check again     the backend tests, read and written again, in ONNX Runtime
    python3 tools/onnx_check provider  the backend tests and the graphs, in ONNX Runtime with irpass as its provider
    python3 tools/onnx_check provider-newer   likewise with the cases of `newer`
    python3 tools/onnx_check models    MiniLM, DistilGPT2 and ResNet-50, against ONNX Runtime
    python3 tools/onnx_check export FOLDER...   the programs in these folders, exported, in ONNX Runtime

It builds irpass, and installs the Python packages that it lacks into an environment in the user's cache folder.
"""

import argparse
import importlib
import importlib.util
import os
import subprocess
import sys
from pathlib import Path

from places import CACHE, ROOT

# For each check: its module, the packages that it needs, and the profile to build.
CHECKS = {
    "nodes": ("node_tests", ["onnx"], "debug"),
    "newer": ("node_tests", ["onnx"], "debug"),
    "graphs": ("graphs", ["onnx", "onnxruntime"], "debug"),
    "again": ("round_trip", ["onnx", "onnxruntime"], "debug"),
    "provider": ("provider", ["onnx", "onnxruntime"], "debug"),
    "provider-newer": ("provider", ["onnx", "onnxruntime"], "debug"),
    "export": ("export", ["onnx", "onnxruntime"], "debug"),
    "models": ("models", ["onnx", "onnxruntime", "torch", "torchvision", "transformers"], "release"),
}


def enter_environment_with(packages: list[str]) -> None:
    if all(importlib.util.find_spec(package) for package in packages):
        return
    environment = CACHE / "venv"
    python = environment / "bin" / "python"
    if Path(sys.prefix) == environment:
        subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], check=True)
        importlib.invalidate_caches()
        return
    if not (environment / "bin" / "pip").exists():
        subprocess.run([sys.executable, "-m", "venv", environment], check=True)
    os.execv(python, [str(python), *sys.argv])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("check", choices=CHECKS)
    parser.add_argument("words", nargs="*", help="only the cases whose name holds one of these; for `export`, folders")
    parser.add_argument("--build", type=Path, help="a folder with `irpass` and its libraries, in place of a build")
    parser.add_argument("--verbose", action="store_true", help="show why each case is refused")
    parser.add_argument("--strict", action="store_true", help="for `export`: every case must run and agree")
    arguments = parser.parse_intermixed_args()
    module, packages, profile = CHECKS[arguments.check]
    enter_environment_with(packages)
    if arguments.build is None:
        subprocess.run(["make", "-s", "libraries", f"PROFILE={profile.replace('debug', 'dev')}"], cwd=ROOT, check=True)
        arguments.build = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")) / profile
    return 0 if importlib.import_module(module).check(arguments) else 1


if __name__ == "__main__":
    sys.exit(main())
