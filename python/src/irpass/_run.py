"""Compiling and running."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from . import _native as native
from ._kernel import Backend, Kernel, Loader, compile_options
from ._module import Module
from ._native import Cancel, Error, Handle, api, decode, encode, get, handles, sized, types, watched
from ._origins import Origin, origins_from_c
from ._tensor import Tensor, TensorLike, TensorMap, as_tensor, map_from_c
from ._type import Type, share_type


@dataclass(frozen=True)
class ProfileRow:
    """What an operator, or the operators of a fused kernel, cost in a run."""

    name: str
    calls: int
    seconds: float
    flops: float
    bytes: float
    #: For a step, what all that it does the work of came from.
    origins: tuple[Origin, ...] = ()


@dataclass(frozen=True)
class Stats:
    """What a run cost. `peak_bytes` is the most tensor storage that it held at once, but for inputs and constants."""

    peak_bytes: int
    allocated_bytes: int
    #: The rows, and the same as a table for people. The reference evaluator has neither.
    profile: list[ProfileRow]
    profile_text: str
    #: A row for each step, in the order in which they first ran.
    steps: list[ProfileRow] = field(default_factory=list)


def _rows_from_c(pointers: Any, count: int) -> list[ProfileRow]:
    each = (row.contents for row in pointers[:count])
    return [ProfileRow(decode(r.name), r.calls, r.seconds, r.flops, r.bytes, tuple(origins_from_c(r))) for r in each]


def read_ports(function: Any, owner: Handle) -> dict[str, Type]:
    return {decode(port[0].name): share_type(port[0].type) for port in native.until_null(function, owner)}


def arguments(ports: Mapping[str, Type], args: Sequence[Any], named: Mapping[str, Any]) -> tuple[Any, int]:
    """The inputs in order. A Python number takes the data type of its port, where that is of its kind."""
    if named or len(args) != len(ports):
        rest = list(ports)[len(args) :]
        if len(args) > len(ports) or set(rest) != set(named):
            given = f"{len(args)} by position and {', '.join(named) or 'none'} by name"
            raise Error(f"the inputs are {', '.join(ports) or 'none'}, but the call has {given}")
        args = [*args, *(named[name] for name in rest)]
    return handles(map(_argument, args, ports.values()))


def _argument(value: Any, port: Type) -> Tensor:
    if type(value) in (int, float) and (port.dtype.startswith("float") or (type(value) is int and "int" in port.dtype)):
        value = np.array(value, port.dtype)
    return as_tensor(value)


def run_options(memory_limit: int, cancel: Cancel | None) -> Any:
    return sized(types.run_options, memory_limit=memory_limit, cancel=watched(cancel))


def run_for(count: int, function: Any, runner: Handle, inputs: tuple[Any, int], options: Any) -> list[Tensor]:
    """Calls `irpass_run` or its like, for `count` new tensors."""
    results = (ctypes.c_void_p * count)()
    try:
        function(runner, *inputs, results, count, options)
    finally:
        # A signal that comes during the last step is raised once the results have been made.
        owned = [Tensor._own(result) for result in results]
    return owned


#: Takes the position of a result, its shape and its data type, and gives a tensor for the run to write.
Allocator = Callable[[int, tuple[int, ...], str], TensorLike]


@native.callback(types.allocator)
def _call_allocator(state: tuple[Allocator, dict[int, Tensor]], result: Any, data: Any) -> None:
    (allocate, given), raw = state, result.contents
    index, wanted = raw.index, (tuple(raw.shape[: raw.rank]), decode(api.dtype_name(raw.dtype)))
    tensor = given[index] = as_tensor(allocate(index, *wanted), in_place=True)
    if (tensor.shape, tensor.dtype) != wanted:
        raise Error(f"output {index} must be {wanted}, not {(tensor.shape, tensor.dtype)}")
    if api.tensor_is_frozen(tensor):
        raise Error(f"output {index} is read-only")
    data[0] = api.tensor_data(tensor)


class Executable(Handle):
    """A function that is ready to run. Threads may share it, and a run does not hold the interpreter's lock."""

    _free = api.executable_free

    def __init__(
        self,
        module: Module,
        *,
        entry: str = "main",
        threads: int = 0,
        reference: bool = False,
        kernels: Mapping[str, Kernel] | None = None,
        backend: Backend | None = None,
        loaders: Mapping[str, Loader] | None = None,
        cancel: Cancel | None = None,
        seed: int = 0,
    ) -> None:
        """`threads=0` is one for each core. `reference` runs the program as written, on the plain evaluator.

        `kernels` stand in for the functions with those `Composite` or `Compiler` names; `backend` is offered the rest.
        `loaders` make kernels of the code that `Module.precompile` made for those targets.
        `cancel` stops the compiling, and no run. `seed` decides the random numbers, of which each run draws new ones.
        """
        self._reference = reference
        with compile_options(entry, threads, reference, kernels, backend, cancel, seed, loaders) as options:
            self._as_parameter_ = get(api.compile, module, options)
        #: By name and in order, with tuples flattened.
        self.inputs = read_ports(api.executable_input, self)
        self.outputs = read_ports(api.executable_output, self)
        #: What the model calls the outputs.
        self.output_names = [decode(port[0].model_name) for port in native.until_null(api.executable_output, self)]

    def output_index(self, name: str) -> int:
        """The position among a run's results of the one that the model calls `name`."""
        return int(get(api.executable_find_output, self, encode(name)))

    def set_seed(self, seed: int) -> None:
        """The next runs draw what the first ones would have with this seed."""
        api.executable_set_seed(self, seed)

    def __call__(self, /, *args: TensorLike, **named: TensorLike) -> list[Tensor]:
        return self.run(args, named)

    def run(
        self,
        args: Sequence[TensorLike] = (),
        named: Mapping[str, TensorLike] | None = None,
        *,
        into: Sequence[TensorLike] | None = None,
        memory_limit: int = 0,
        cancel: Cancel | None = None,
    ) -> list[Tensor]:
        """Gives new tensors, or writes `into` the caller's, which may be inputs too."""
        inputs = arguments(self.inputs, args, named or {})
        options = run_options(memory_limit, cancel)
        if into is None:
            return self._run(inputs, options)
        destinations = [as_tensor(tensor, in_place=True) for tensor in into]
        api.run_into(self, *inputs, *handles(destinations), options)
        return destinations

    def run_allocating(
        self,
        allocate: Allocator,
        args: Sequence[TensorLike] = (),
        named: Mapping[str, TensorLike] | None = None,
        *,
        memory_limit: int = 0,
        cancel: Cancel | None = None,
    ) -> list[Tensor]:
        """Writes into the tensors that `allocate` gives once the shape of each result is known, and gives those."""
        given: dict[int, Tensor] = {}
        options = run_options(memory_limit, cancel)
        with native.kept((allocate, given)) as user:
            api.run_allocating(self, *arguments(self.inputs, args, named or {}), _call_allocator, user, options)
        return [given[index] for index in range(len(given))]

    def profile(self, /, *args: TensorLike, **named: TensorLike) -> Stats:
        """Runs once, and gives what that cost."""
        stats = ctypes.POINTER(types.stats)()
        options = sized(types.run_options, profile=not self._reference, stats=ctypes.pointer(stats))
        options.cancel = watched(None)
        self._run(arguments(self.inputs, args, named), options)
        raw = stats.contents
        rows, steps = _rows_from_c(raw.profile, raw.profile_count), _rows_from_c(raw.steps, raw.step_count)
        made = Stats(raw.peak_bytes, raw.allocated_bytes, rows, decode(raw.profile_text), steps)
        api.stats_free(stats)
        return made

    def _run(self, inputs: tuple[Any, int], options: Any) -> list[Tensor]:
        return run_for(len(self.outputs), api.run, self, inputs, options)

    def match_inputs(self, given: Mapping[str, TensorLike]) -> dict[str, Tensor]:
        """The tensor for each input, also where TVM changed its name. Any other tensor gets a warning."""
        tensors = TensorMap(given)
        api.executable_match_inputs(self, tensors)
        return {name: tensor for name, tensor in map_from_c(tensors).items() if name in self.inputs}

    def random_inputs(self, seed: int = 0, given: Mapping[str, TensorLike] | None = None) -> dict[str, Tensor]:
        """`given`, and for each input that it lacks, floats between -1 and 1, or else 0 or 1."""
        tensors = TensorMap(given or {})
        api.executable_random_inputs(self, seed, tensors)
        return map_from_c(tensors)
