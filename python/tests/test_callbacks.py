import weakref
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
import pytest

import irpass
from irpass import Backward, Error, Executable, Expr, Kernel, Match, Module, Pattern, Rules, Tensor, Type, op
from irpass import pattern as p


def of_pair(body: str) -> Module:
    return Module(f"def @main(%x: Tensor[(2), float32]) {{ {body} }}")


def run(module: Module, **options: Any) -> Any:
    return Executable(module, **options)(np.array([1, 2], np.float32))[0].numpy().tolist()


def test_patterns_from_parts_and_from_text() -> None:
    module = of_pair("sum(exp(%x) * 2f + %x, axis=[0], keepdims=True)")
    inner = p.op("nn.relu")(p.op_class("elementwise")("?x") * p.constant(2) + p.wildcard("x"), optional=True)
    (match,) = module.find(p.op("sum")(inner, keepdims=True).with_type("Tensor[(?n), ?dtype]") | p.var("y"))
    assert match["x"].name == "x" and match.values == {"n": 1, "dtype": "float32"} and "n" not in match
    assert Pattern("sum(_)").match(match.root) and not Pattern("sum(_)").match(match["x"])
    assert "?x = the variable %x" in module.describe("exp(?x)")
    assert module.find(p.op("sum")("_").with_attr_like("axis", "[?a]"), limit=1)[0].values == {"a": 0}
    assert "add" in module.explain("sum(exp(_))")

    @Pattern("?c @ const").where
    def large(expr: Expr) -> bool:
        return bool(expr.constant.numpy() > 5)

    assert [found["c"].constant.numpy() for found in of_pair("%x * 2f + 7f").find(large)] == [7]


def test_rules_may_decline_and_end_with_their_set() -> None:
    rules, kept = Rules("rule first = log(?x) => ?x;"), []

    @rules.rule("exp(?x)")
    def linear(match: Match) -> Expr | None:
        kept.append(match["x"])
        return match["x"] + 1 if match["x"].kind == "param" else None

    assert of_pair("exp(exp(log(%x)))").rewrite(rules) == of_pair("exp(%x + 1f)")
    with pytest.raises(Error, match="has returned"):
        kept[0] * 2
    alive = weakref.ref(linear)
    del linear, rules
    assert alive() is None


def test_a_mutators_expressions_last_from_one_visit_to_the_next() -> None:
    made: list[Expr] = []
    old: list[Expr] = []

    def square(at: irpass.Visit) -> Expr:
        old.append(at.expr)
        made.append(at.builder.param("x", at.expr.type) if at.expr.kind == "param" else made[0] * made[0])
        return made[-1]

    assert run(of_pair("exp(%x)").mutate(square)) == [1, 4] and old[-1].symbol == "exp"
    with pytest.raises(Error, match="has returned"):
        made[0] * 2


def test_offloading_to_a_back_end() -> None:
    rules = Rules()
    rules.add_pattern("shift", "add(_, ?by @ const)")

    @rules.check("shift")
    def is_small(match: Match) -> bool:
        return bool(match["by"].constant.numpy() < 15)

    def subtracting(name: str, function: Module) -> Kernel | None:
        by = function.find("const")[0].root.constant.numpy()
        return (lambda x: x.numpy() - by) if name == "shift" else None

    module = of_pair("(%x + 10f) * (%x + 20f)").offload("npu", rules)
    assert run(module) == [11 * 21, 12 * 22] and run(module, backend=subtracting) == [-9 * 21, -8 * 22]
    assert run(module, kernels={"shift": lambda x: x}, backend=subtracting) == [1 * 21, 2 * 22]
    with pytest.raises(Error, match="float64"):
        run(module, backend=lambda *_: lambda x: np.zeros(2))


def test_operators_gradients_and_passes() -> None:
    @irpass.register_op("py.scale", op_class="elementwise")
    def scale(x: Expr, *, by: float = 2.0) -> Expr:
        return x * by

    def repeated(x: Type, *, times: int) -> Type:
        return Type.tensor([times, *x.shape], x.dtype)

    @irpass.register_op("py.repeat", type_rule=repeated, kernel=True)
    def repeat(x: Tensor, *, times: int) -> Any:
        return np.stack([x.numpy()] * times)

    @irpass.register_gradient("py.repeat")
    def repeat_gradient(use: Backward) -> Expr:
        return op("sum", use.result_gradient, axis=[0])

    @irpass.register_pass("py-scale", changes_results=True)
    def scale_negatives(module: Module, *, by: float = 1.0) -> Module:
        return module.mutate(lambda at: op("py.scale", *at.operands, by=by) if at.expr.symbol == "negative" else None)

    module = of_pair("py.repeat(negative(py.scale(%x)), times=3)").transform("py-scale(by=5.0)")
    assert run(module) == [[10, 20]] * 3
    assert run(module.transform("gradient(value=false)")) == [30, 30]
    irpass.unregister_gradient("py.repeat")
    with pytest.raises(Error, match=r"py\.repeat"):
        module.transform("gradient")


class Stop(BaseException):
    pass


def stop(*_: object) -> NoReturn:
    raise Stop


def stop_unary(x: object) -> NoReturn:
    raise Stop


def rules_with(rewriter: Callable[[Match], Any]) -> Rules:
    rules = Rules("pattern p = exp(_);")
    rules.add_rule("r", "exp(?x)", rewriter)
    return rules


irpass.register_op("py.untyped", type_rule=stop)(stop_unary)
irpass.register_op("py.broken", kernel=True)(stop_unary)
irpass.register_op("py.vague")(stop_unary)
irpass.register_gradient("py.broken")(stop)
irpass.register_pass("py-nested")(lambda module: module.mutate(stop))


@pytest.mark.parametrize(
    "call",
    [
        lambda module: module.find(Pattern("_").where(stop)),
        lambda module: module.rewrite(rules_with(stop)),
        lambda module: module.transform("dce", before_pass=stop),
        lambda module: module.transform("py-nested"),
        lambda module: run(module.partition(rules_with(stop)), backend=stop),
        lambda module: run(module.partition(rules_with(stop)), backend=lambda *_: stop),
        lambda _: of_pair("py.untyped(%x)"),
        lambda _: run(of_pair("py.broken(%x)")),
        lambda _: run(of_pair("py.vague(%x)")),
        lambda _: of_pair("py.broken(%x)").transform("gradient"),
    ],
)
def test_an_exception_comes_out_of_the_call_that_ran_the_callback(call: Callable[[Module], object]) -> None:
    with pytest.raises(Stop):
        call(of_pair("exp(%x)"))
    with pytest.raises(Error):
        Module("def")


def test_a_callback_that_gives_the_wrong_thing() -> None:
    with pytest.raises(TypeError, match="not an Expr"):
        of_pair("exp(%x)").rewrite(rules_with(lambda _: 1))
    with pytest.raises(Error, match="`r`"):
        of_pair("exp(%x)").rewrite(rules_with(lambda match: op("sum", match["x"])))
