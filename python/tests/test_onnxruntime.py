"""The execution provider, against ONNX Runtime's own. `tools/onnx_check provider` runs ONNX's node tests through it."""

import os
import re
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.typing import NDArray

import irpass

ROOT = Path(__file__).resolve().parents[2]
NAME = "IrpassExecutionProvider"
Feed = dict[str, Any]


@pytest.fixture(scope="module", autouse=True)
def registered() -> Iterator[None]:
    onnxruntime.register_execution_provider_library("irpass", irpass.onnxruntime_provider_path())
    yield
    onnxruntime.unregister_execution_provider_library("irpass")


def parse(graph: str) -> onnx.ModelProto:
    header = '<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 3, "com.microsoft": 1, "local": 1]>'
    return onnx.parser.parse_model(f"{header} model {graph}")


def session(model: onnx.ModelProto, *, optimise: bool = True, **given: str) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 1
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_provider_for_devices([each for each in onnxruntime.get_ep_devices() if each.ep_name == NAME], given)
    return onnxruntime.InferenceSession(model.SerializeToString(), options, enable_fallback=0)


def floats(*shape: int) -> NDArray[np.float32]:
    return np.asarray(np.random.default_rng(shape).standard_normal(shape), np.float32)


def agrees(model: onnx.ModelProto, ours: Any, *feeds: Feed) -> None:
    theirs = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    for feed in feeds:
        for got, wanted in zip(ours.run(None, feed), theirs.run(None, feed), strict=True):
            if np.asarray(wanted).dtype.kind == "f":
                np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5, strict=True)
            else:
                np.testing.assert_array_equal(got, wanted, strict=True)


MATRICES = [{"x": floats(n, 2, 2)} for n in (3, 1, 7)]
CHOICES = [feed | {"c": np.array(c)} for feed in MATRICES for c in (True, False)]

# Each has the graph, its feeds, the nodes and parts that are claimed in each of its graphs, and words of the reasons.
CASES: dict[str, tuple[str, list[Feed], list[tuple[int, int]], str]] = {
    "a path around a node that is left": (
        """(float[n, 2, 2] x) => (float[n] y, float[n, 2, 2] a) {
            a = Tanh(x)
            d = Det(a)
            axes = Constant<value_ints=[1, 2]>()
            s = ReduceSum<keepdims=0>(a, axes)
            y = Add(d, s)
        }""",
        [*MATRICES, {"x": floats(0, 2, 2)}],
        [(3, 2)],
        "irpass lacks Det",
    ),
    "a weight that both runtimes read, and one that a run replaces": (
        """(float[n, 2, 2] x, float b) => (float[n, 2, 2] y) <float[2, 2] w = {1, 2, 3, 5}, float b = {3}> {
            d = Det(w)
            p = MatMul(x, w)
            q = Mul(p, d)
            y = Add(q, b)
        }""",
        [*MATRICES, {"x": floats(2, 2, 2), "b": floats()}],
        [(3, 1)],
        "irpass lacks Det",
    ),
    "shapes that data decides": (
        """(float[n, 2, 2] x) => (float[k] y, int64[k, 3] at, float[n, 2, 2] same) {
            positive = Relu(x)
            found = NonZero(positive)
            at = Transpose(found)
            picked = GatherND(x, at)
            y = Sqrt(picked)
            same = Identity(x)
        }""",
        [*MATRICES, {"x": -np.ones((2, 2, 2), np.float32)}],
        [(6, 1)],
        "",
    ),
    "a whole If, with weights inside and around it": (
        """(float[n, 2, 2] x, bool c) => (float[n, 2, 2] y, float[m, 2, 2] z) <float[2] w = {2, 3}> {
            y, z = If(c) <
                then_branch = t () => (float[n, 2, 2] a, float[m, 2, 2] b) { a = Mul(x, w) b = Concat<axis=0>(x, a) },
                else_branch = e () => (float[n, 2, 2] f, float[m, 2, 2] g) <float[2] v = {5, 7}> {
                    f = Add(x, v)
                    g = Neg(f)
                }>
        }""",
        CHOICES,
        [(1, 1)],
        "",
    ),
    "parts of a branch": (
        """(float[n, 2, 2] x, bool c) => (float[n] y) <float[2] w = {2, 3}> {
            t = Tanh(x)
            y = If(c) <
                then_branch = t () => (float[n] b) { a = Mul(t, w) d = Det(a) b = Exp(d) },
                else_branch = e () => (float[n] f) { f = Einsum<equation="nii->n">(t) }>
        }""",
        CHOICES,
        [(2, 2), (1, 1)],
        "(Det): irpass lacks Det",
    ),
    "parts of a loop whose value outgrows what it declares": (
        """(float[1, 2, 2] x, int64 count) => (float[m, 2, 2] y, float[k] sums) {
            y, sums = Loop(count, , x) <body = b (int64 i, bool go, float[1, 2, 2] v) => (bool on, float[] w, float s) {
                on = Identity(go)
                half = Tanh(v)
                w = Concat<axis=0>(v, half)
                d = Det(w)
                s = ReduceSum<keepdims=0>(d)
            }>
        }""",
        [{"x": floats(1, 2, 2), "count": np.array(3)}],
        [(4, 2), (0, 0)],
        "(Det): irpass lacks Det",
    ),
    "a sequence inside a part, and one that would leave it": (
        """(float[n, 2, 2] x) => (float[n, 2, 2] y, seq(float[n, 2, 2]) out) {
            a = Exp(x)
            inner = SplitToSequence<axis=1>(a)
            y = ConcatFromSequence<axis=1>(inner)
            first = SequenceConstruct(y)
            out = SequenceInsert(first, a)
        }""",
        MATRICES,
        [(3, 1)],
        "`first` would pass between runtimes",
    ),
    "strings": (
        """(string[n] words) => (float[n] y, string[n] text) {
            ids = ai.onnx.ml.LabelEncoder<keys_strings=["a", "", "bc"], values_floats=[1.0, 2.0, 3.0]>(words)
            y = Neg(ids)
            text = Cast<to=8>(y)
        }""",
        [{"words": np.array(["bc", "", "z"], object)}],
        [(1, 1)],
        "string tensors are not supported",
    ),
    "ranks that only a run knows": (
        """(float[n, 2, 2] x) => (float[] y, float s) {
            a = Exp(x)
            b = Squeeze(a)
            y = Neg(b)
            s = ReduceSum<keepdims=0>(a)
        }""",
        MATRICES,
        [(2, 1)],
        "the rank of its result depends on whether n is 1",
    ),
    "axes that another part computes": (
        """(float[n, 2, 2] x) => (float[n] y, float[n, 2] z) {
            rank = Shape<start=2>(x)
            z = ReduceSum<keepdims=0>(x, rank)
            wide = Unsqueeze(z, rank)
            square = Mul(wide, x)
            d = Det(square)
            more = Einsum<equation="n,nij->nij">(d, x)
            less = ReduceMax<keepdims=0>(more, rank)
            y = Einsum<equation="ni->n">(less)
        }""",
        MATRICES,
        [(6, 3)],
        "(ReduceMax)",
    ),
    "4-bit weights, and the defaults that ONNX Runtime fills in": (
        """(float[n, 16] x) => (float[n, 1] y, float[4] w)
            <uint8[1, 1, 8] b = {1, 35, 69, 103, 137, 171, 205, 239}, float[1] s = {0.5}, int4[4] q = {33, 127},
             float t = {2}> {
            y = com.microsoft.MatMulNBits<K=16, N=1, bits=4, block_size=16>(x, b, s)
            w = DequantizeLinear(q, t)
        }""",
        [{"x": floats(3, 16)}],
        [(2, 1)],
        "",
    ),
    "a local function": (
        """(float[n, 2, 2] x) => (float[n, 2, 2] y) { a = local.twice(x) y = local.twice(a) }
        <domain: "local", opset_import: ["": 21]> twice (v) => (w) { w = Add(v, v) }""",
        MATRICES,
        [(0, 0), (2, 1)],
        "",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_it_claims_what_it_runs_and_leaves_the_rest(name: str, capfd: pytest.CaptureFixture[str]) -> None:
    graph, feeds, claims, reason = CASES[name]
    model = parse(graph)
    agrees(model, session(model, optimise=False), *feeds)
    log = capfd.readouterr().err
    assert [
        (int(nodes), int(parts)) for nodes, parts in re.findall(r"claims (\d+) of \d+ nodes, in (\d+)", log)
    ] == claims
    assert reason in log
    agrees(model, session(model), *feeds)


@pytest.mark.parametrize("seed", range(20))
def test_random_graphs_are_split_without_a_cycle(seed: int, capfd: pytest.CaptureFixture[str]) -> None:
    random, values, lines = np.random.default_rng(seed), ["x", "w"], []
    foreign = "ai.onnx.ml.Scaler<offset=[0.5], scale=[0.7]>({0})"
    for number in range(30):
        form = random.choice([foreign, "Tanh({0})", "Sub({0}, {1})", "Max({0}, {1})", "Softmax({0})"])
        lines.append(f"v{number} = {form.format(*random.choice(values[-8:], 2))}")
        values.append(f"v{number}")
    declared = ", ".join(f"float[?, 2] {value}" for value in values[2:])
    model = parse(f"""(float[n, 2] x) => (float[n, 2] y) <float[1, 2] w = {{1, 2}}, {declared}> {{
        {" ".join(lines)} y = Sum({", ".join(values)})
    }}""")
    agrees(model, session(model, optimise=False), {"x": floats(3, 2)}, {"x": floats(1, 2)})
    assert f"claims {sum('Scaler' not in line for line in lines) + 1} of 31 nodes" in capfd.readouterr().err


def test_each_part_and_each_run_draws_other_numbers() -> None:
    ours = session(
        parse("""(float[8] x) => (float[8] a, float[8] b) <float[8] s> {
            a = RandomUniformLike(x)
            s = ai.onnx.ml.Scaler<offset=[0.0], scale=[1.0]>(a)
            b = RandomUniformLike(s)
        }""")
    )
    assert len({draw.tobytes() for _ in range(2) for draw in ours.run(None, {"x": floats(8)})}) == 4


@pytest.mark.parametrize(
    "dtype", ["bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "float16", "float64"]
)
def test_each_data_type_goes_in_and_out(dtype: str, capfd: pytest.CaptureFixture[str]) -> None:
    name = dtype.replace("float64", "double")
    model = parse(f"({name}[n, 2] x) => ({name}[2, n] y, double[n, 2] z) {{ y = Transpose(x) z = Cast<to=11>(x) }}")
    agrees(model, session(model), {"x": np.array([[0, 1], [-1, 100]]).astype(dtype)})
    assert "claims 2 of 2" in capfd.readouterr().err


def test_threads_share_sessions() -> None:
    models = [parse(CASES[name][0]) for name in ("a path around a node that is left", "shapes that data decides")]
    sessions = [session(model, threads="2") for model in models]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: agrees(models[n % 2], sessions[n % 2], *[{"x": floats(n, 2, 2)}] * 20), range(1, 17)))


def test_an_output_may_be_bound_to_an_input() -> None:
    flip = "Transpose<perm=[0, 2, 1]>(x)"
    branch = f"b () => (float[n, 2, 2] t) {{ t = {flip} }}"
    for body in flip, f"If(c) <then_branch = {branch}, else_branch = b () => (float[n, 2, 2] u) {{ u = Neg(x) }}>":
        ours, x = session(parse(f"(float[n, 2, 2] x, bool c) => (float[n, 2, 2] y) {{ y = {body} }}")), floats(3, 2, 2)
        binding, value = ours.io_binding(), onnxruntime.OrtValue.ortvalue_from_numpy(x.copy())
        binding.bind_ortvalue_input("x", value)
        binding.bind_cpu_input("c", np.array(True))
        binding.bind_ortvalue_output("y", value)
        ours.run_with_iobinding(binding)
        np.testing.assert_array_equal(value.numpy(), x.transpose(0, 2, 1))


NEGATION = "(float[n, 2] x) => (float[n, 2] y) { y = Neg(x) }"


def test_a_plugin_serves_the_rules_and_the_pipeline_of_every_session(tmp_path: Path) -> None:
    plugin, rules, x = tmp_path / "cube.so", tmp_path / "cube.rules", floats(3, 2)
    source = ROOT / "capi_tests/v1/plugins/cube.c"
    subprocess.run(["cc", "-shared", "-fPIC", "-I", ROOT / "include", source, "-o", plugin], check=True)
    rules.write_text("rule cube = negative(?x) => plugin.cube(?x);")
    for options, wanted in [({"rules": str(rules)}, x**3), ({"pipeline": "cube-inputs, simplify"}, -(x**3))]:
        ours = session(parse(NEGATION), optimise=True, plugin=str(plugin), **options)
        np.testing.assert_allclose(ours.run(None, {"x": x})[0], wanted, rtol=1e-6)


@pytest.mark.parametrize(
    ("option", "value", "words"),
    [
        ("threads", "-1", "`threads`: `-1` is no number"),
        ("thread", "1", "`thread`: there are only"),
        ("plugin", "missing.so", "cannot load the plugin"),
        ("rules", "missing.rules", "missing.rules"),
        ("pipeline", "simplfy", "simplfy"),
        ("pipeline", "gradient", "a part has gained the output"),
    ],
)
def test_a_bad_option_is_named(option: str, value: str, words: str) -> None:
    with pytest.raises(Exception, match=f"irpass: .*{words}"):
        session(parse(NEGATION), optimise=True, **{option: value})


def test_a_pass_cannot_widen_a_result() -> None:
    @irpass.register_pass("test-widen")
    def widen(module: irpass.Module) -> irpass.Module:
        wide = 'def @main(%x: Tensor[(n, 2), float32], output_tensor_names=["y"]) { cast(%x, dtype="float64") }'
        return irpass.Module(wide)

    with pytest.raises(Exception, match="`y` no longer has the data type"):
        session(parse(NEGATION), pipeline="test-widen").run(None, {"x": floats(3, 2)})


def test_a_run_that_fails_names_its_node_and_leaves_the_session_usable() -> None:
    model = parse(
        "(float[n] x, float[m] z, int64[1] at) => (float[1] y) { [sum] s = Add(x, z) [pick] y = Gather(s, at) }"
    )
    ours, feed = session(model), {"x": floats(3), "z": floats(3), "at": np.array([2])}
    with pytest.raises(Exception, match=r"irpass: .*pick"):
        ours.run(None, feed | {"at": np.array([3])})
    with pytest.raises(Exception, match=r"irpass: .*sum"):
        ours.run(None, feed | {"z": floats(2)})
    agrees(model, ours, feed)


def test_weights_are_held_once(tmp_path: Path) -> None:
    model, megabytes = parse("(float[n, 4096] x) => (float[n, 4096] y) { y = MatMul(x, w) }"), 64
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((4096, 4096), np.float32), "w"))
    onnx.save(model, tmp_path / "model.onnx")
    script = f"""if True:
        import irpass, numpy, onnxruntime as ort
        resident = lambda: int(open("/proc/self/statm").read().split()[1]) * {os.sysconf("SC_PAGESIZE")} >> 20
        ort.register_execution_provider_library("irpass", irpass.onnxruntime_provider_path())
        options, before = ort.SessionOptions(), resident()
        options.add_provider_for_devices([each for each in ort.get_ep_devices() if each.ep_name == "{NAME}"], {{}})
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        session = ort.InferenceSession("model.onnx", options)
        assert session.run(None, {{"x": numpy.ones((2, 4096), "float32")}})[0].min() == 4096
        print(resident() - before)"""
    assert int(subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path)) < 1.7 * megabytes


@pytest.mark.skipif("ONNXRUNTIME_PREFIX" not in os.environ, reason="needs ONNX Runtime's headers and library")
def test_the_example_in_cpp(tmp_path: Path) -> None:
    prefix = Path(os.environ["ONNXRUNTIME_PREFIX"])
    headers = next(prefix.rglob("onnxruntime_cxx_api.h")).parent
    flags = ["-std=c++17", "-Wall", "-Wextra", "-Werror", f"-isystem{headers}", f"-L{prefix}/lib", "-lonnxruntime"]
    build = ["c++", str(ROOT / "provider/example.cpp"), *flags, f"-Wl,-rpath,{prefix}/lib", "-o", "example"]
    subprocess.run(build, cwd=tmp_path, check=True)
    onnx.save(parse(NEGATION), tmp_path / "model.onnx")
    printed = subprocess.check_output(["./example", irpass.onnxruntime_provider_path(), "model.onnx"], cwd=tmp_path)
    assert printed.split() == [b"-1", b"2", b"-3", b"4"]


def test_a_split_keeps_weights_and_shapes_with_their_users() -> None:
    model = parse("""(float[n, 2, 2] x, int8[2] q) => (float[n, 2] y) <float s = {0.5}, float[n] d> {
        w = DequantizeLinear(q, s)
        shape = Shape<end=1>(x)
        one = Constant<value_ints=[1]>()
        column = Concat<axis=0>(shape, one)
        t = Tanh(x)
        d = Det(t)
        r = Reshape(d, column)
        y = Mul(r, w)
    }""").SerializeToString()
    split = irpass.OnnxSplit(model, {"q": np.array([2, 4], np.int8)})
    assert [part.nodes for part in split.parts] == [[4], [0, 1, 2, 3, 6, 7]]
    assert [(left.node, left.lacks_operator) for left in split.left] == [(5, True)]
    last = irpass.Executable(split.parts[1].module)
    assert str(last.outputs["out0"]) == "Tensor[(n, 2), float32]"
    assert last(x=floats(1, 2, 2), d=np.array([3], np.float32))[0].numpy().tolist() == [[3, 6]]
    with pytest.raises(irpass.Error, match="`p` is no input"):
        irpass.OnnxSplit(model, {"p": floats(2)})
    with pytest.raises(irpass.Error, match="`y` is defined twice"):
        irpass.OnnxSplit(parse("(float x) => (float y) { y = Neg(x) y = Abs(x) }").SerializeToString())
