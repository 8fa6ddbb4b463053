"""The execution provider for ONNX Runtime."""

from pathlib import Path

from ._native import Error


def onnxruntime_provider_path() -> str:
    """The library for `onnxruntime.register_execution_provider_library`. It sees all that has been registered."""
    path = Path(__file__).resolve().with_name("libirpass_onnxruntime.so")
    if not path.exists():
        raise Error(f"the package was built from an IRPASS_LIBRARY with no {path.name} beside it", "unsupported")
    return str(path)
