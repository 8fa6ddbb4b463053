"""Bundles the library, its header and the provider. `make` builds them, unless IRPASS_LIBRARY names a library."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_py import build_py
from setuptools.command.sdist import sdist

HERE = Path(__file__).resolve().parent
# Where a source distribution has what the checkout has above this folder.
BUNDLED = "library"
ROOT = HERE / BUNDLED if (HERE / BUNDLED).is_dir() else HERE.parent
# Cargo wants every test and member that the manifest names.
SOURCES = [
    "Cargo.toml", "Cargo.lock", "Makefile", "build.rs", "LICENSE", "include", "provider", "src", "tests", "tools/abi",
]  # fmt: skip
PROVIDER = "libirpass_onnxruntime.so"


def library() -> Path:
    if given := os.environ.get("IRPASS_LIBRARY"):
        return Path(given)
    target = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")
    subprocess.run(["make", "libraries", "PROFILE=release", "PREBUILT="], cwd=ROOT, check=True)
    return target / "release" / "libirpass.so"


class BuildWithLibrary(build_py):
    def run(self) -> None:
        super().run()
        package = Path(self.get_package_dir("irpass") if self.editable_mode else f"{self.build_lib}/irpass")
        built = library()
        shutil.copyfile(built, package / "libirpass.so")
        (package / PROVIDER).unlink(missing_ok=True)
        if built.with_name(PROVIDER).exists():
            shutil.copyfile(built.with_name(PROVIDER), package / PROVIDER)
        shutil.copyfile(ROOT / "include" / "irpass.h", package / "irpass.h")


class SourcesWithLibrary(sdist):
    def make_release_tree(self, base_dir: str, files: list[str]) -> None:
        super().make_release_tree(base_dir, files)
        bundled = Path(base_dir, BUNDLED)
        bundled.mkdir()
        for name in SOURCES:
            if (ROOT / name).is_dir():
                shutil.copytree(ROOT / name, bundled / name, ignore=shutil.ignore_patterns("target"))
            else:
                shutil.copyfile(ROOT / name, bundled / name)


boundary = Extension(
    "irpass._boundary",
    ["src/irpass/_boundary.c"],
    include_dirs=[str(ROOT / "include")],
    define_macros=[("Py_LIMITED_API", "0x030A0000")],
    py_limited_api=True,
)

setup(
    version=re.findall(r'^version = "(.*)"', (ROOT / "Cargo.toml").read_text(), re.MULTILINE)[0],
    ext_modules=[boundary],
    cmdclass={"build_py": BuildWithLibrary, "sdist": SourcesWithLibrary},
    # The extension depends on the header, whose table may have changed since an earlier build.
    options={"bdist_wheel": {"py_limited_api": "cp310"}, "build_ext": {"force": "1"}},
)
