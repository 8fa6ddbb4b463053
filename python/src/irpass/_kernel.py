"""Kernels and back ends that are written in Python."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from . import _native as native
from ._attrs import attrs_from_c
from ._module import Module, share_module
from ._native import Cancel, Error, api, counted, decode, encode, sized, types, watched
from ._tensor import Tensor, as_tensor

# Takes a `Tensor` for each input, and an operator's attributes by name. Gives a tensor, a tuple of them, or None.
Kernel = Callable[..., Any]
# Compiles a function with that `Composite` or `Compiler` name, the `@main` of the module. With None, its body runs.
Backend = Callable[[str, Module], Kernel | None]
# Takes the symbol and the code of a region that `Module.precompile` made, and gives the kernel that runs it.
Loader = Callable[[str, bytes], Kernel]


def run_kernel(kernel: Kernel, call: Any) -> None:
    """Copies inputs and results, so that no Python object outlives the memory that irpass lends."""
    inputs = (Tensor._make(api.tensor_new, x.dtype, x.shape, x.ndim, x.data) for x in call.inputs[: call.input_count])
    given = kernel(*inputs, **attrs_from_c(call.attrs, call.attr_count))
    results = [
        as_tensor(result) for result in (given if isinstance(given, tuple) else () if given is None else (given,))
    ]
    if len(results) != call.output_count:
        raise Error(f"the kernel gave {len(results)} tensors, not {call.output_count}", "callback")
    for result, output in zip(results, call.outputs[: call.output_count], strict=True):
        wanted = decode(api.dtype_name(output.dtype)), tuple(output.shape[: output.ndim])
        if (result.dtype, result.shape) != wanted:
            raise Error(f"the kernel gave {(result.dtype, result.shape)}, not {wanted}", "callback")
        ctypes.memmove(output.data, api.tensor_const_data(result), api.tensor_byte_size(result))


@native.callback(types.kernel)
def _call_kernel(kernel: Kernel, call: Any) -> None:
    run_kernel(kernel, call.contents)


@native.callback(types.backend)
def _call_backend(backend: Backend, call: Any, made: Any) -> None:
    kernel = backend(decode(call.contents.name), share_module(call.contents.module))
    if kernel is not None:
        made[0] = types.host_kernel(None, _call_kernel, native.keep(kernel), native.release)


@native.callback(types.code_loader)
def _call_loader(loader: Loader, call: Any, made: Any) -> None:
    raw = call.contents
    kernel = loader(decode(raw.symbol), ctypes.string_at(raw.data, raw.size))
    if not callable(kernel):
        raise TypeError(f"the loader gave {kernel!r}, not a kernel")
    made[0] = types.host_kernel(None, _call_kernel, native.keep(kernel), native.release)


def register_loader(target: str, loader: Loader | None) -> None:
    """For the whole process, where an executable is given no loader for `target`. None removes it."""
    if loader is None:
        api.register_loader(encode(target), types.code_loader(), None, types.destructor())
    else:
        api.register_loader(encode(target), _call_loader, native.keep(loader), native.release)


@contextmanager
def compile_options(
    entry: str,
    threads: int,
    reference: bool,
    kernels: Mapping[str, Kernel] | None,
    backend: Backend | None,
    cancel: Cancel | None,
    seed: int,
    loaders: Mapping[str, Loader] | None,
) -> Iterator[Any]:
    """They must be handed to irpass, which then releases the kernels and loaders."""
    if threads < 0:
        raise Error(f"`threads` cannot be {threads}")
    options = sized(types.compile_options, entry=encode(entry), threads=threads, reference=reference, seed=seed)
    options.cancel = watched(cancel)
    named = [(encode(name), kernel) for name, kernel in (kernels or {}).items()]
    targets = [(encode(target), loader) for target, loader in (loaders or {}).items()]
    loading = (types.loader(target, _call_loader, native.keep(loader), native.release) for target, loader in targets)
    options.loaders, options.loader_count = counted(types.loader, loading)
    each = (types.host_kernel(name, _call_kernel, native.keep(kernel), native.release) for name, kernel in named)
    options.kernels, options.kernel_count = counted(types.host_kernel, each)
    if backend:
        options.backend = _call_backend
    with native.kept(backend) as options.backend_user:
        yield options
