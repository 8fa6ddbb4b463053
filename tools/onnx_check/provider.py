"""The backend tests and graphs.txt, with irpass as the provider. Each that ONNX Runtime passes alone must pass."""

from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from typing import Any

import graphs
import node_tests
import numpy as np
import onnx
import onnxruntime
from command import difference, with_open_dimensions

NAME = "IrpassExecutionProvider"
# Many node tests take their axes as inputs, which is left to ONNX Runtime.
LEAST_SHARE = 0.85


def session(model: onnx.ModelProto, *, with_irpass: bool, alone: bool = False) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    if with_irpass:
        options.add_provider_for_devices([each for each in onnxruntime.get_ep_devices() if each.ep_name == NAME], {})
        options.add_session_config_entry("session.disable_cpu_ep_fallback", str(int(alone)))
    return onnxruntime.InferenceSession(model.SerializeToString(), options, enable_fallback=0)


def flat(results: list[Any]) -> list[Any]:
    return [part for each in results if each is not None for part in (each if isinstance(each, list) else [each])]


def forms(arguments: Namespace) -> Iterator[tuple[str, onnx.ModelProto, dict[str, Any], list[Any] | None]]:
    """Each with its inputs and, where the case has them, its results."""
    for name, model in graphs.cases():
        yield from ((name, model, graphs.seeded_inputs(model, sizes), None) for sizes in graphs.SIZES)
    for case in node_tests.generated_cases() if arguments.check == "provider-newer" else node_tests.installed_cases():
        given = zip(case.model.graph.input, case.inputs, strict=True)
        feed = {
            info.name: each if isinstance(each, list | None) else node_tests.array(each, info) for info, each in given
        }
        expected = [tensor for _, tensor in node_tests.tensors(case.model.graph.output, case.outputs)]
        yield case.name, case.model, feed, expected
        yield f"{case.name} (open)", with_open_dimensions(case.model), feed, expected


def outcome(name: str, model: onnx.ModelProto, feed: dict[str, Any], expected: list[Any] | None) -> tuple[str, str]:
    try:
        theirs = flat(session(model, with_irpass=False).run(None, feed))
    except Exception as error:
        return "beyond ONNX Runtime", str(error)
    try:
        ours, verdict = session(model, with_irpass=True, alone=True), "claimed whole"
    except Exception:
        ours, verdict = None, "shared"
    try:
        results = flat((ours or session(model, with_irpass=True)).run(None, feed))
    except Exception as error:
        return "FAILED", str(error)
    if node_tests.DRAWN.match(name):
        results, theirs = ([np.zeros_like(tensor) for tensor in each] for each in (results, theirs))
    wrong = difference(results, theirs, atol=2e-5)
    is_standard = expected is not None and not difference(results, expected, atol=None)
    return ("WRONG", wrong) if wrong and not is_standard else (verdict, "")


def check(arguments: Namespace) -> bool:
    library = arguments.build.resolve() / "libirpass_onnxruntime.so"
    onnxruntime.register_execution_provider_library("irpass", str(library))
    tally = Counter[str]()
    for name, *case in forms(arguments):
        if any(word in name for word in arguments.words or [""]):
            verdict, why = outcome(name, *case)  # type: ignore[arg-type]
            tally[verdict] += 1
            if verdict.isupper() or (verdict == "shared" and arguments.verbose):
                print(f"{verdict} {name}: {why}", flush=True)
    print(", ".join(f"{count} {verdict}" for verdict, count in tally.most_common()))
    whole = tally["claimed whole"]
    is_whole_suite = arguments.check == "provider" and not arguments.words
    is_enough = not is_whole_suite or whole >= LEAST_SHARE * (whole + tally["shared"]) > 0
    return is_enough and not any(verdict.isupper() for verdict in tally)
