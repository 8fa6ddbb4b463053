"""Modules: reading, writing, searching and transforming them."""

from __future__ import annotations

import ctypes
import errno
import io
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from . import _boundary
from . import _native as native
from ._builder import Builder
from ._compare import Comparison, comparison_from_c
from ._expr import Expr, Function, Scope, exprs_to_c, give
from ._native import Cancel, Error, Handle, api, counted, decode, encode, get, pointer, sized, take_text, types, watched
from ._offloading import OffloadPolicy, policy_to_c
from ._origins import Metadata, metadata_from_c, metadata_to_c
from ._rules import Rules
from ._tensor import Path, Tensor, TensorLike, TensorMap, as_tensor, constant_map, map_from_c
from ._type import DataType, Type, data_type_from_c
from .pattern import Match, PatternLike, _Matches, _one

Format = Literal["auto", "relay", "relay_let", "onnx", "dot", "relay_places", "relay_let_places"]
Escape = Literal["stop", "result", "duplicate"]
#: For inputs, where None leaves a dimension as it is; or the size of a named dimension.
Shapes = Mapping[str, Sequence[int | None] | int]


@dataclass(frozen=True)
class PassEvent:
    """What a hook is told: a pass's input before it runs, and afterwards its result and the time that it took."""

    name: str
    module: Module
    expr_count: int
    seconds: float
    #: Why `verify` could check the module but not compare results, or "".
    unverified: str


@dataclass(frozen=True)
class Visit:
    """An expression of the old function, the new ones that stand for its operands, and their builder.

    The new expressions last until the last visit in that function.
    """

    expr: Expr
    operands: list[Expr]
    builder: Builder


Hook = Callable[[PassEvent], object]
#: Takes the name of a pass, the samples that it has done, and how many there are, or 0.
Progress = Callable[[str, int, int], object]


def _hook_caller(which: int) -> Any:
    def call(hooks: tuple[Hook, Hook], event: Any) -> None:
        raw = event.contents
        name, module = decode(getattr(raw, "pass")), share_module(raw.module)
        hooks[which](PassEvent(name, module, raw.expr_count, raw.seconds, decode(raw.unverified)))

    return native.callback(types.pass_hook)(call)


_call_before, _call_after = _hook_caller(0), _hook_caller(1)


class _Samples:
    """Goes through the samples once for each pass that asks."""

    def __init__(self, samples: Iterable[Mapping[str, TensorLike]]) -> None:
        self.samples = samples
        self.rest: Iterator[Mapping[str, TensorLike]] = iter(())

    def fill(self, index: int, sample: int) -> None:
        if index == 0:
            self.rest = iter(self.samples)
        for inputs in itertools.islice(self.rest, 1):
            if not isinstance(inputs, Mapping) or not inputs:
                raise Error(f"sample {index} must map the names of inputs to tensors")
            for name, tensor in inputs.items():
                api.tensor_map_set(sample, encode(name), as_tensor(tensor))


@native.callback(types.sample_source)
def _call_samples(hooks: tuple[Hook, Hook, _Samples, Progress], index: int, sample: int) -> None:
    hooks[2].fill(index, sample)


@native.callback(types.progress_hook)
def _call_progress(hooks: tuple[Hook, Hook, _Samples, Progress], name: bytes, done: int, total: int) -> None:
    hooks[3](decode(name), done, total)


class _Mutation:
    """Lends a mutator one builder for all visits in a function."""

    def __init__(self, module: Module, mutator: Callable[[Visit], Expr | None]) -> None:
        self.module, self.mutator = module, mutator
        self.old = self.new = Scope(0, owner=module)

    def visit(self, raw: Any) -> Expr | None:
        if self.old.pointer() != raw.function:
            self.old = Scope(raw.function, owner=self.module)
            self.new = Scope(raw.builder, builds=True)
        self.new.loan = _boundary.loan()
        operands = self.new.exprs(raw.operands, raw.operand_count)
        return self.mutator(Visit(Expr(self.old, raw.expr), operands, Builder._of(self.new)))


@native.callback(types.mutator)
def _call_mutator(mutation: _Mutation, visit: Any, replacement: Any) -> None:
    give(replacement, mutation.visit(visit.contents))


@native.callback(types.region_compiler)
def _call_compiler(compiler: Callable[[str, Module], bytes | None], call: Any, made: Any) -> None:
    code = compiler(decode(call.contents.name), share_module(call.contents.module))
    if code is not None:
        made[0] = get(api.tensor_share, as_tensor(np.frombuffer(code, np.uint8)))


@native.callback(types.writer)
def _call_writer(write: Callable[[bytes], object], data: int, size: int) -> None:
    rest, file = ctypes.string_at(data, size), getattr(write, "__self__", None)
    while rest:
        taken = write(rest)
        if taken is None and isinstance(file, io.RawIOBase):
            raise BlockingIOError(errno.EAGAIN, "the file would block, so the module is not whole")
        if type(taken) is not int or taken >= len(rest):
            return
        # The count of a plain function may be of something else, such as the characters that it made of the bytes.
        if taken <= 0 or file is None:
            raise Error(f"`write` took only {taken} of {len(rest)} bytes", "io")
        rest = rest[taken:]


def _shapes_to_c(shapes: Shapes) -> tuple[Any, int]:
    def sizes(shape: Sequence[int | None] | int) -> list[int]:
        listed = shape if isinstance(shape, Iterable) else [shape]
        return [native.constants["DIM_OPEN"] if size is None else size for size in listed]

    each = (types.param_shape(encode(name), *counted(ctypes.c_int64, sizes(shape))) for name, shape in shapes.items())
    return counted(types.param_shape, each)


class Module(Handle):
    """Global functions and data types, all typed. It never changes: every transformation gives a new one."""

    _free = api.module_free

    def __init__(self, content: str | bytes, format: Format = "auto") -> None:
        """From Relay text or, with "onnx", the bytes of a model."""
        data = content.encode() if isinstance(content, str) else content
        options = sized(types.load_options, format=native.choice("FORMAT", format), cancel=watched(None))
        self._as_parameter_ = get(api.module_read, data, len(data), options)

    @staticmethod
    def load(
        path: Path,
        params: Mapping[str, TensorLike] | None = None,
        shapes: Shapes | None = None,
        *,
        inputs: Mapping[str, TensorLike] | None = None,
        cancel: Cancel | None = None,
    ) -> Module:
        """From a file of Relay text or an ONNX model, with `bind_params` and `fix_shapes` applied.

        An ONNX input that has an initialiser is a constant, unless `inputs`, a sample of what will be run, names it.
        """
        return _load(path, params, shapes, inputs, cancel=watched(cancel))

    @staticmethod
    def load_trainable(
        path: Path,
        params: Mapping[str, TensorLike] | None = None,
        shapes: Shapes | None = None,
        *,
        inputs: Mapping[str, TensorLike] | None = None,
        cancel: Cancel | None = None,
    ) -> tuple[Module, dict[str, Tensor]]:
        """As `load`, but an ONNX model's float weights become parameters, whose values come with the module."""
        weights = ctypes.c_void_p()
        module = _load(path, params, shapes, inputs, cancel=watched(cancel), weights=ctypes.pointer(weights))
        loaded = map_from_c(TensorMap._own(weights.value))
        for weight in loaded.values():
            weight._is_loaded = True
        return module, loaded

    def save(self, path: Path, format: Format = "auto") -> None:
        api.module_save(self, encode(os.fspath(path)), native.choice("FORMAT", format))

    def write(self, write: Callable[[bytes], object], format: Format = "relay") -> None:
        """Gives it piece by piece to `write`, such as that of a binary file.

        A method that says that it took only a part gets the rest again. From a plain function that is an error.
        """
        with native.kept(write) as user:
            api.module_write(self, native.choice("FORMAT", format), _call_writer, user)

    def text(self, format: Format = "relay") -> str:
        return take_text(get(api.module_print, self, native.choice("FORMAT", format)))

    def difference(self, other: Module) -> str:
        """Where the two first differ, up to the names of locals and the form of bindings; "" where they do not."""
        return take_text(get(api.module_difference, self, other))

    def compare(
        self,
        other: Module,
        inputs: Mapping[str, TensorLike] | None = None,
        *,
        seed: int | None = None,
        tolerance: float | None = None,
        cancel: Cancel | None = None,
    ) -> Comparison:
        """Runs both, and measures how far apart their results and the values with the same origin are.

        With a `seed`, the inputs that are not given are made up. `tolerance` is a share of a value's largest element.
        """
        given = TensorMap(inputs or {})
        options = sized(types.compare_options, inputs=pointer(given), cancel=watched(cancel))
        if seed is not None:
            options.seed = ctypes.pointer(ctypes.c_uint64(int(seed) % 2**64))
        if tolerance is not None:
            options.tolerance = ctypes.pointer(ctypes.c_double(tolerance))
        raw = get(api.module_compare, self, other, options)
        try:
            return comparison_from_c(raw.contents)
        finally:
            api.comparison_free(raw)

    @property
    def functions(self) -> list[Function]:
        return [Function(Scope(each, owner=self)) for each in native.until_null(api.module_function, self)]

    @property
    def data_types(self) -> list[DataType]:
        return [data_type_from_c(each.contents) for each in native.until_null(api.module_data_type, self)]

    @property
    def metadata(self) -> Metadata:
        return metadata_from_c(api.module_metadata(self).contents)

    def with_metadata(self, metadata: Metadata) -> Module:
        return Module._make(api.module_with_metadata, self, metadata_to_c(metadata))

    @property
    def opset(self) -> int:
        """The opset of ONNX that it is written in."""
        return int(api.module_opset(self))

    def with_opset(self, opset: int) -> Module:
        """From 13 up. What this opset lacks is an error on writing."""
        return Module._make(api.module_with_opset, self, opset)

    @property
    def output_names(self) -> list[str]:
        """One for each tensor of `@main`'s result: the model's own, or else "out0", "out1"."""
        return [decode(name) for name in native.until_null(api.module_output_name, self)]

    def with_output_names(self, names: Sequence[str]) -> Module:
        return Module._make(api.module_with_output_names, self, *counted(ctypes.c_char_p, map(encode, names)))

    def parse_type(self, text: str) -> Type:
        """It may name the module's data types."""
        return Type._make(api.type_parse, encode(text), self)

    def __contains__(self, name: str) -> bool:
        return bool(api.module_find_function(self, encode(name)))

    def __getitem__(self, name: str) -> Function:
        return Function(self._scope(name))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Module) and not self.difference(other)

    def __str__(self) -> str:
        return self.text()

    def _scope(self, name: str) -> Scope:
        function = api.module_find_function(self, encode(name))
        if not function:
            raise Error(f"the module has no function @{name}")
        return Scope(function, owner=self)

    def bind_params(self, params: Mapping[str, TensorLike], function: str = "main") -> Module:
        """Turns parameters of `function` into constants, with copies of the tensors that are not frozen."""
        return Module._make(api.module_bind_params, self, encode(function), constant_map(params))

    def fix_shapes(self, shapes: Shapes, function: str = "main") -> Module:
        """Gives parameters of `function` these shapes in place of dynamic ones."""
        return Module._make(api.module_fix_shapes, self, encode(function), *_shapes_to_c(shapes))

    def extract(self, inputs: Sequence[Expr], outputs: Sequence[Expr], function: str = "main") -> Module:
        """A module whose `@main` is the part of `function` that computes `outputs` from `inputs`."""
        return Module._make(api.module_extract, self, encode(function), *exprs_to_c(inputs), *exprs_to_c(outputs))

    def transform(
        self,
        pipeline: str,
        *,
        verify: bool = False,
        verify_seed: int = 0,
        verify_tolerance: float = 0,
        disabled: Sequence[str] = (),
        before_pass: Hook | None = None,
        after_pass: Hook | None = None,
        samples: Iterable[Mapping[str, TensorLike]] | None = None,
        progress: Progress | None = None,
        cancel: Cancel | None = None,
    ) -> Module:
        """Runs passes, such as `"gradient(wrt=[w]), simplify"`. `quantize` calibrates on `samples`."""
        options = sized(types.pipeline_options, verify=verify, cancel=watched(cancel))
        options.disabled, options.disabled_count = native.strings(disabled)
        options.verify_seed, options.verify_tolerance = int(verify_seed) % 2**64, verify_tolerance
        if before_pass:
            options.before_pass = _call_before
        if after_pass:
            options.after_pass = _call_after
        if samples is not None:
            options.samples = _call_samples
        if progress:
            options.progress = _call_progress
        source = None if samples is None else _Samples(samples)
        with native.kept((before_pass, after_pass, source, progress)) as options.user:
            return Module._make(api.module_transform, self, encode(pipeline), options)

    def mutate(self, mutator: Callable[[Visit], Expr | None], function: str | None = None) -> Module:
        """Builds one global again, or all. `mutator` gives what stands for each expression, or None to copy it."""
        mutation = _Mutation(self, mutator)
        with native.kept(mutation) as user:
            return Module._make(api.module_mutate, self, encode(function), _call_mutator, user)

    def find(
        self, pattern: PatternLike, *, root_only: bool = False, across_fused: bool = False, limit: int = 0
    ) -> list[Match]:
        """The first match at each root, anywhere in the module or, with `root_only`, at the result of `@main`."""
        options = sized(types.match_options, root_only=root_only, across_fused=across_fused, limit=limit)
        found = _Matches._make(api.module_match, self, _one(pattern), options)
        matches = (each.contents for each in native.until_null(api.matches_get, found))
        return [Match(self._scope(decode(getattr(raw, "global"))), raw) for raw in matches]

    def describe(self, pattern: PatternLike, *, root_only: bool = False, across_fused: bool = False) -> str:
        """The same matches for people, as `irpass match` prints them."""
        options = sized(types.match_options, root_only=root_only, across_fused=across_fused)
        return take_text(get(api.matches_print, _Matches._make(api.module_match, self, _one(pattern), options)))

    def explain(self, pattern: PatternLike, *, root_only: bool = False, across_fused: bool = False) -> str:
        """For the nearest misses, which sub-pattern failed at which expression, and why."""
        options = sized(types.match_options, root_only=root_only, across_fused=across_fused)
        return take_text(get(api.module_explain, self, _one(pattern), options))

    def rewrite(
        self,
        rules: Rules,
        *,
        once: bool = False,
        retype: bool = False,
        across_fused: bool = False,
        cancel: Cancel | None = None,
    ) -> Module:
        """Applies the rules everywhere until none changes anything."""
        options = sized(
            types.rules_options, once=once, retype=retype, across_fused=across_fused, cancel=watched(cancel)
        )
        return Module._make(api.module_rewrite, self, rules, options)

    def partition(
        self, rules: Rules, *, escape: Escape = "stop", across_fused: bool = False, cancel: Cancel | None = None
    ) -> Module:
        """Makes each match of the patterns a local `Composite` function."""
        options = sized(
            types.rules_options,
            escape=native.choice("ESCAPE", escape),
            across_fused=across_fused,
            cancel=watched(cancel),
        )
        return Module._make(api.module_partition, self, rules, options)

    def offload(
        self,
        target: str,
        rules: Rules,
        *,
        escape: Escape = "stop",
        policy: OffloadPolicy | None = None,
        cancel: Cancel | None = None,
    ) -> Module:
        """Partitions, and makes the largest regions of matches into globals with `Compiler=target`."""
        options = sized(types.rules_options, escape=native.choice("ESCAPE", escape), cancel=watched(cancel))
        with policy_to_c(policy or OffloadPolicy()) as chosen:
            options.policy = ctypes.pointer(chosen)
            return Module._make(api.module_offload, self, encode(target), rules, options)

    def precompile(self, compiler: Callable[[str, Module], bytes | None]) -> Module:
        """Replaces offloaded regions by their code, so that it saves without their weights and runs through a loader.

        `compiler` gets each region's target, and the region as the `@main` of a module. With None, it stays as it is.
        """
        with native.kept(compiler) as user:
            return Module._make(api.module_precompile, self, _call_compiler, user)


def save_files(files: Mapping[str, Module | Mapping[str, TensorLike] | bytes]) -> None:
    """Writes a module, tensors or other bytes to each path. A failure leaves every old file as it was."""
    held = [TensorMap(content) if isinstance(content, Mapping) else content for content in files.values()]
    each = [types.file(path=encode(os.fspath(path))) for path in files]
    for file, content in zip(each, held, strict=True):
        if isinstance(content, bytes):
            file.data, file.size = ctypes.cast(ctypes.c_char_p(content), ctypes.c_void_p), len(content)
        elif isinstance(content, Module):
            file.module = pointer(content)
        else:
            file.tensors = pointer(content)
    api.save_files(*counted(types.file, each))


def _load(
    path: Path,
    params: Mapping[str, TensorLike] | None,
    shapes: Shapes | None,
    inputs: Mapping[str, TensorLike] | None,
    **fields: Any,
) -> Module:
    sample = TensorMap(inputs or {})
    bound, (fixed, count) = constant_map(params) if params else None, _shapes_to_c(shapes or {})
    options = sized(types.load_options, params=pointer(bound), shapes=fixed, shape_count=count, **fields)
    options.inputs = pointer(sample)
    return Module._make(api.module_load, encode(os.fspath(path)), options)


def share_module(borrowed: int) -> Module:
    return Module._make(api.module_share, borrowed)
