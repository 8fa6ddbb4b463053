import io
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import irpass
from irpass import Cancel, Error, Executable, Module, PassEvent, Trainer, Type

AFFINE = "def @main(%x: Tensor[(n, ?), float32], %k: float32) { let %y = %x * %k; sum(%y + %y, axis=[1]) }"


def test_errors_have_a_code_and_a_place() -> None:
    with pytest.raises(Error, match="exp") as caught:
        Module("def @main(%x: float32) {\n  exq(%x)\n}")
    assert (caught.value.code, caught.value.line, caught.value.column) == ("syntax", 2, 3)
    with pytest.raises(Error) as caught:
        Module("def @f() { exq(1f) }\ndef @g() { %y }")
    assert caught.value.message.startswith("unknown operator") and caught.value.others[0].line == 2
    with pytest.raises(Error, match="not one of auto, relay"):
        Module(AFFINE, "json")  # type: ignore[arg-type]
    with pytest.raises(Error, match="NUL"):
        Module(AFFINE).transform("dce\0, cse")


def test_walking_a_function_that_outlives_its_module() -> None:
    main = Module(AFFINE)["main"]
    assert [expr.symbol for expr in main if expr.kind == "op"] == ["multiply", "add", "sum"]
    assert main.params[0].shape == ("n", None) and main.params[0].type == Type.tensor(["n", None])
    assert main.result.attrs == {"axis": [1], "keepdims": False, "exclude": False}
    assert main["y"].users == main.result.operands * 2
    assert main.type.children[1] == Type("float32")
    assert main["y"].post_dominator == main.result.dominator == main.body.exprs[1] and main["y"].place[1] == 1


def test_loading_binds_copies_and_fixes_shapes(tmp_path: Path) -> None:
    Module(AFFINE).save(tmp_path / "m.relay")
    k = np.array(3, np.float32)
    module = Module.load(tmp_path / "m.relay", {"k": k}, {"x": [1, 2]})
    assert module == Module(AFFINE).bind_params({"k": k}).fix_shapes({"x": [1, 2]})
    k[...] = 0
    part = Executable(module.extract([], [module.find("multiply(..)")[0].root]))
    assert part(np.ones((1, 2), np.float32))[0].numpy().tolist() == [[3, 3]]


def test_the_weights_of_an_onnx_model_become_parameters(tmp_path: Path) -> None:
    model = Module("def @main(%x: Tensor[(32), float32], %w: Tensor[(32), float32]) { %x * %w }")
    w = np.arange(32, dtype=np.float32)
    model.bind_params({"w": w}).save(tmp_path / "m.onnx")
    module, weights = Module.load_trainable(tmp_path / "m.onnx")
    assert len(weights) == 1 and np.array_equal(Executable(module)(w, **weights)[0], w * w)
    # The module shares a weight that has not been looked at, and still no write reaches it.
    bound = module.bind_params(weights)
    for weight in weights.values():
        weight.numpy()[:] = 1
    assert np.array_equal(Executable(bound)(w)[0], w * w) and np.array_equal(Executable(module)(w, **weights)[0], w)


def test_models_and_tensors_in_memory(tmp_path: Path) -> None:
    model, written = Module("def @main(%x: float32) { exp(%x) }"), io.BytesIO()
    model.write(written.write, "onnx")
    assert Module(written.getvalue(), "onnx").find("exp(var)") and "main" in model and "other" not in model
    irpass.save_tensors({"x": [1, 2]}, tmp_path / "t.npz")
    assert irpass.read_tensors((tmp_path / "t.npz").read_bytes())["x"].shape == (2,)


def test_the_catalog() -> None:
    total = irpass.ops()["sum"]
    assert (total.op_class, total.operand_count, total.attrs["keepdims"].default) == ("reduction", 1, False)
    assert (
        irpass.passes()["offload"].options["target"].required and "SimplifyExpr" in irpass.passes()["simplify"].aliases
    )


def test_profiles() -> None:
    module, x = Module("def @main(%x: Tensor[(8, 8), float32]) { nn.dense(%x, %x) }"), np.ones((8, 8), np.float32)
    stats = Executable(module).profile(x)
    assert sum(row.flops for row in stats.profile) == 2 * 8**3 and stats.profile[0].name in stats.profile_text
    plain = Executable(module, reference=True).profile(x=x)
    assert plain.peak_bytes >= 256 and not plain.profile


def test_passes_and_hooks() -> None:
    events: list[PassEvent] = []
    pipeline = "gradient(wrt=[k], value=false), cse, dce"
    with pytest.warns(irpass.IrpassWarning, match="not compared"):
        gradient = Module(AFFINE).transform(pipeline, verify=True, disabled=["cse"], after_pass=events.append)
    assert [event.name for event in events] == ["gradient", "dce"] and events[-1].module == gradient
    assert Executable(gradient)(np.ones((2, 3), np.float32), k=5)[0].numpy() == 12


def test_inputs_are_checked() -> None:
    run, x = Executable(Module(AFFINE)), np.ones((1, 1), np.float32)
    assert list(run.inputs) == ["x", "k"] == list(run.random_inputs())
    for args, named in [([x], {}), ([x, x], {"k": x}), ([x, x, x], {}), ([x], {"z": x})]:
        with pytest.raises(Error, match="the inputs are x, k"):
            run(*args, **named)
    with pytest.raises(Error, match="float64"):
        run(np.ones((1, 1)), 1)
    with pytest.raises(Error) as caught:
        run.run([np.ones((1000, 1), np.float32), 1], memory_limit=8)
    assert caught.value.code == "memory"


def test_threads_share_an_executable_and_can_cancel_it() -> None:
    run = Executable(Module(AFFINE))
    with ThreadPoolExecutor(4) as pool:
        sums = pool.map(lambda n: run(np.ones((1, n), np.float32), 1)[0].numpy().item(), range(1, 9))
    assert list(sums) == list(range(2, 18, 2))

    cancel, endless = Cancel(), Executable(Module("def @main(%n: int32) -> int32 { @main(%n + 1) }"))
    threading.Timer(0.05, cancel.set).start()
    with pytest.raises(Error) as caught:
        endless.run([0], cancel=cancel)
    assert caught.value.code == "cancelled"


def test_a_trainer_goes_on_from_its_state() -> None:
    loss = Module("def @main(%w: float32, %x: float32) { (%w * %w * %x, %x) }")
    straight, resumed, echo = (np.array(1, np.float32) for _ in range(3))
    trainer = Trainer(loss, {"w": straight}, optimizer="adam")
    assert list(trainer.outputs.values()) == [Type("float32")]
    assert trainer.step(3, learning_rate=0.1, into=[echo]) == 3 == echo
    resumed[...] = straight
    Trainer(loss, {"w": resumed}, optimizer="adam", state=trainer.state).step(1, learning_rate=0.1, into=[echo])
    trainer.step(1, learning_rate=0.1, into=[echo])
    assert straight == resumed < 0.9


class Sips(io.RawIOBase):
    def __init__(self, room: int, when_full: int | None) -> None:
        self.content, self.room, self.when_full = b"", room, when_full

    def write(self, data: Any) -> int | None:
        taken = data[: min(7, self.room - len(self.content))]
        self.content += taken
        return len(taken) or self.when_full


def test_a_short_write_is_finished_or_is_an_error() -> None:
    module, file = Module("def @main(%x: float32) { exp(%x) }"), Sips(1000, 0)
    module.write(file.write)
    assert file.content.decode() == str(module)
    with pytest.raises(Error, match="took only 0"):
        module.write(Sips(20, 0).write)
    with pytest.raises(BlockingIOError):
        module.write(Sips(20, None).write)
    with pytest.raises(Error, match="took only 7"):
        module.write(lambda data: file.write(data) or 0)


def test_warnings_name_the_callers_line_and_can_be_errors() -> None:
    module = Module('def @main(%x: float32) { fn (%a: float32, Composite="sine") { sin(%a) }(%x) }')
    kernels: dict[str, irpass.Kernel] = {"sine": np.sin, "cosine": np.cos}
    with pytest.warns(irpass.IrpassWarning, match="`cosine`") as heard:
        Executable(module, kernels=kernels)
        with ThreadPoolExecutor() as pool:
            pool.submit(lambda: Executable(module, kernels=kernels)).result()
    assert [warning.filename for warning in heard] == [__file__] * 2
    with warnings.catch_warnings(), pytest.raises(irpass.IrpassWarning):
        warnings.simplefilter("error")
        Executable(module, kernels=kernels)
    with pytest.raises(Error, match=r"`sin`.*sine"):
        Executable(module, kernels={"sin": np.sin})
