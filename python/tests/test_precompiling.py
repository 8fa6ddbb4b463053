"""The device here is irpass itself, and a region's code is its text."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pytest

import irpass
from irpass import Error, Executable, Kernel, Module, Rules

RULES = Rules("pattern layer = tanh?(nn.dense(_, const)) | (exp | add | reshape | split)(..);")
WEIGHTS = np.random.default_rng(0).standard_normal((4, 4), np.float32)
X = np.random.default_rng(1).standard_normal((6, 4), np.float32)

BUILT_IN = {name for name in irpass.passes() if not name.startswith("py-")}
BODIES = [
    "sin(tanh(nn.dense(cos(%x), %w)))",
    "%0 = exp(%x); (sin(%0), nn.dense(%0, %w) + %x)",
    "%0 = split(reshape(exp(%x), newshape=[-1, 2]), indices_or_sections=2, axis=1); (sin(%0.0), %0)",
    "%x * exp(nn.dense(ones(shape=[1, 4], dtype=float32), %w))",
    "if (sum(%x) > 0f) { exp(%x) } else { tanh(nn.dense(%x, %w)) }",
    """let %go = fn (%i: int32, %y: Tensor[(ROWS, 4), float32]) -> Tensor[(ROWS, 4), float32] {
         if (%i == 0) { %y } else { %go(%i - 1, tanh(nn.dense(%y, %w))) }
       };
       %go(3, %x)""",
]


def model(body: str, rows: str = "6") -> Module:
    text = f"def @main(%x: Tensor[(ROWS, 4), float32], %w: Tensor[(4, 4), float32]) {{ {body} }}"
    return Module(text.replace("ROWS", rows)).bind_params({"w": WEIGHTS})


def precompiled(module: Module) -> Module:
    return module.offload("npu", RULES).precompile(lambda _, region: region.text().encode())


def load(symbol: str, code: bytes) -> Kernel:
    region = Executable(Module(code), reference=True)
    return lambda *inputs: tuple(region(*inputs))


def agree(a: Executable, b: Module, x: np.ndarray = X) -> bool:
    pairs = zip(a(x), Executable(b, reference=True)(x), strict=True)
    return all(p.shape == q.shape and np.allclose(p.numpy(), q.numpy(), atol=1e-4) for p, q in pairs)


@pytest.fixture
def registered() -> Iterator[None]:
    irpass.register_loader("npu", load)
    yield
    irpass.register_loader("npu", None)


@pytest.mark.parametrize("rows", ["6", "batch"])
@pytest.mark.parametrize("body", BODIES)
def test_a_saved_module_runs_without_its_weights(body: str, rows: str, tmp_path: Path) -> None:
    before = model(body, rows)
    compiled = precompiled(before)
    assert compiled.find("compiled_region(..)") and not compiled.find("const: Tensor[(4, 4), _]")
    for file in (tmp_path / "model.relay", tmp_path / "model.onnx"):
        compiled.save(file)
        assert WEIGHTS.tobytes() not in file.read_bytes()
        executable = Executable(Module.load(file), loaders={"npu": load})
        assert agree(executable, before) and (rows == "6" or agree(executable, before, X[:2]))
    assert Module.load(tmp_path / "model.relay") == compiled
    assert agree(Executable(compiled.fix_shapes({"x": [6, 4]}), loaders={"npu": load}), before)


@pytest.mark.filterwarnings("ignore::irpass.IrpassWarning")
@pytest.mark.usefixtures("registered")
@pytest.mark.parametrize("body", BODIES)
def test_passes_keep_the_results(body: str) -> None:
    other_results = {"gradient", "jvp", "train-step", "append-loss", "extract", "change-batch", "to-mixed-precision"}
    given = {
        "flexible-shape-dispatch": "buckets=[6]",
        "rewrite": 'text="rule wrap(once) = sin(?x) => copy(sin(?x));"',
        "partition": 'text="pattern any = compiled_region(const, ..);"',
        "offload": 'target=dsp, text="pattern any = compiled_region(..);"',
        "annotate-target": "target=dsp, ops=[sin]",
        "split-matches": 'max-bytes=100, text="pattern any = sin(_) | compiled_region(..);"',
        "lift-rank": "from=1, to=3",
    }
    before = model(body, "batch")
    for name in sorted(BUILT_IN - other_results):
        after = precompiled(before).transform(f"{name}({given.get(name, '')})")
        assert agree(Executable(after), before), name


@pytest.mark.usefixtures("registered")
def test_verification_runs_the_code() -> None:
    @irpass.register_pass("py-precompile")
    def compile_all(module: Module, *, wrong: bool = False) -> Module:
        edit = ("tanh(", "sin(") if wrong else ("", "")
        return module.precompile(lambda _, region: region.text().replace(*edit).encode())

    offloaded = model(BODIES[0]).offload("npu", RULES)
    assert offloaded.transform("py-precompile", verify=True) == precompiled(model(BODIES[0]))
    assert offloaded.transform("py-precompile(wrong=true)") != precompiled(model(BODIES[0]))
    with pytest.raises(Error, match="changed a result"):
        offloaded.transform("py-precompile(wrong=true)", verify=True)
    irpass.register_loader("npu", None)
    with pytest.warns(irpass.IrpassWarning, match="not compared: .* no loader"):
        offloaded.transform("py-precompile", verify=True)


def test_what_needs_the_body_is_refused() -> None:
    compiled = precompiled(model(BODIES[0]))
    with pytest.raises(Error, match="only the executor runs"):
        Executable(compiled, reference=True)(X)
    for name in ("gradient", "gradient(mode=higher-order)", "jvp"):
        with pytest.raises(Error, match="compiled_region has no gradient"):
            compiled.transform(name)
    with pytest.raises(Error, match=r"compiled for a Tensor\[\(6, 4\), float32\]"):
        compiled.transform("change-batch(size=2)")
    with pytest.raises(Error, match=r"compiled for a Tensor\[\(6, 4\), float32\]"):
        Executable(compiled.transform("change-batch(size=n)"), loaders={"npu": load})(X[:2])
    with pytest.raises(Error, match="name or fix the dynamic dimensions"):
        precompiled(model(BODIES[0], "?"))
    with pytest.raises(Error, match=r"has no loader.* did you mean `npu1`"):
        Executable(compiled, loaders={"npu1": load})


def test_a_head_is_trained_on_a_compiled_region() -> None:
    text = "def @main(%x: Tensor[(6, 4), float32], %v: Tensor[(4), float32]) { sum(exp(%x) * %v) }"
    weights = {"v": np.zeros(4, np.float32)}
    trainer = irpass.Trainer(precompiled(Module(text)), weights, loaders={"npu": load})
    trainer.step(X, learning_rate=1)
    assert np.allclose(weights["v"], -np.exp(X).sum(0))
