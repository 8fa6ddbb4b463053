import re
from pathlib import Path
from typing import Any

import onnxruntime
import pytest

DOCS = Path(__file__).resolve().parents[2] / "docs"


@pytest.mark.parametrize("page", ["python.md", "from-tvm.md", "checking-rules.md", "onnxruntime.md"])
def test_the_examples_of_a_page_run_one_after_another(
    page: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.chdir(tmp_path)
    examples = re.findall(r"^```python\n(.*?)^```", (DOCS / page).read_text(), re.MULTILINE | re.DOTALL)
    assert examples
    names: dict[str, Any] = {}
    for example in examples:
        exec(example, names)
    if "onnxruntime" in names:
        names.clear()
        onnxruntime.unregister_execution_provider_library("irpass")
