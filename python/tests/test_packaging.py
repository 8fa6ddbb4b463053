import os
import subprocess
import sys
import zipfile
from pathlib import Path

import irpass


def test_the_source_distribution_stands_alone(tmp_path: Path) -> None:
    def build(kind: str, folder: Path) -> None:
        code = f"from setuptools import build_meta; build_meta.build_{kind}({str(tmp_path)!r})"
        library = str(Path(irpass.__file__).with_name("libirpass.so"))
        subprocess.run(
            [sys.executable, "-c", code], cwd=folder, env=os.environ | {"IRPASS_LIBRARY": library}, check=True
        )

    build("sdist", Path(__file__).parent.parent)
    subprocess.run(["tar", "-xf", f"irpass-{irpass.__version__}.tar.gz"], cwd=tmp_path, check=True)
    unpacked = tmp_path / f"irpass-{irpass.__version__}"
    subprocess.run(["cargo", "tree", "--locked", "--quiet"], cwd=unpacked / "library", check=True)
    subprocess.run(["make", "--dry-run", "libraries"], cwd=unpacked / "library", check=True)
    build("wheel", unpacked)
    with zipfile.ZipFile(next(tmp_path.glob("*-abi3-*.whl"))) as wheel:
        wanted = ["libirpass.so", "libirpass_onnxruntime.so", "irpass.h", "_boundary.abi3.so"]
        assert {f"irpass/{name}" for name in wanted} <= set(wheel.namelist())
