"""Tensors, which share their memory with NumPy and PyTorch through DLPack, and tensor files."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Mapping, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native as native
from ._elements import CPU, can_move, dtype_to_c, elements_of, open_capsule, whereabouts
from ._native import Error, Handle, api, counted, decode, encode, get


class SupportsDLPack(Protocol):
    def __dlpack_device__(self) -> tuple[Any, int]: ...


TensorLike: TypeAlias = "SupportsDLPack | ArrayLike"
Path: TypeAlias = str | os.PathLike[str]


class Tensor(Handle):
    """Dense, row-major and on the CPU. `numpy.asarray` and `torch.from_dlpack` take one without a copy."""

    _free = api.tensor_free
    _read_only = False
    # Whether it came with a model, and so has no source to keep alive.
    _is_loaded = False
    # A tensor of PyTorch's whose elements these are, and where they were.
    _lender: tuple[Any, object] | None = None

    def __init__(self, source: TensorLike, *, in_place: bool = False) -> None:
        """Shares the memory of `source`, and copies what cannot be shared. With `in_place`, writes must reach it."""
        if isinstance(source, Tensor):
            source = as_tensor(source, in_place=in_place)
            self._read_only, self._lender = source._read_only, source._lender
            self._as_parameter_ = get(api.tensor_share, source)
            return
        found = elements_of(source, in_place)
        self._read_only = found.read_only
        if not found.is_copy and can_move(source):
            self._lender = source, whereabouts(source)
        self._as_parameter_ = get(api.tensor_wrap, *found[:4], native.keep(found.owner), native.release)

    @staticmethod
    def zeros(shape: Sequence[int], dtype: str = "float32") -> Tensor:
        return Tensor._make(api.tensor_new, dtype_to_c(dtype), *counted(ctypes.c_int64, shape), None)

    @property
    def dtype(self) -> str:
        return decode(api.dtype_name(api.tensor_dtype(as_tensor(self))))

    @property
    def shape(self) -> tuple[int, ...]:
        current = as_tensor(self)
        return tuple(api.tensor_shape(current)[: api.tensor_rank(current)])

    def copy(self) -> Tensor:
        return copy_of(as_tensor(self))

    def freeze(self) -> Tensor:
        """Promises that nobody writes the elements again, and gives a tensor that modules share and do not copy.

        That is this one, unless its elements are PyTorch's, which may free them.
        """
        frozen = self.copy() if self._lender else self
        api.tensor_freeze(frozen)
        return frozen

    def numpy(self) -> NDArray[Any]:
        """The same memory. NumPy has no bfloat16."""
        if self.dtype == "bfloat16":
            raise Error("NumPy has no bfloat16; use torch.from_dlpack, or cast it", "unsupported")
        return np.asarray(_Memory(as_tensor(self), self.dtype))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.numpy(), dtype) if copy else np.asarray(self.numpy(), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        # NumPy makes the capsule, so that its deleter needs no Python code.
        carrier = "uint16" if self.dtype == "bfloat16" else self.dtype
        capsule = np.asarray(_Memory(as_tensor(self), carrier)).__dlpack__(**options)
        open_capsule(capsule)[0].dtype = dtype_to_c(self.dtype)
        return capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return CPU, 0

    def __repr__(self) -> str:
        return native.take_text(get(api.tensor_print, as_tensor(self)))


class _Memory:
    """Lends a tensor's elements to NumPy, whose array keeps this alive."""

    def __init__(self, tensor: Tensor, dtype: str) -> None:
        self.tensor = tensor
        data = api.tensor_data(tensor) or 0, tensor._read_only or api.tensor_is_frozen(tensor)
        self.__array_interface__ = {"version": 3, "shape": tensor.shape, "typestr": np.dtype(dtype).str, "data": data}


def as_tensor(source: TensorLike, *, in_place: bool = False) -> Tensor:
    """Every use of a tensor's handle comes by way of this, which follows elements that have moved."""
    if not isinstance(source, Tensor):
        return Tensor(source, in_place=in_place)
    if source._lender and whereabouts(source._lender[0]) != source._lender[1]:
        return Tensor(source._lender[0], in_place=in_place)
    if in_place and source._read_only:
        raise Error("a tensor that is read-only cannot be written in place")
    return source


def as_constant(source: TensorLike) -> Tensor:
    """The library would copy it too, but would keep the source alive beside the copy."""
    tensor = as_tensor(source)
    return tensor if tensor._is_loaded or api.tensor_is_frozen(tensor) else tensor.copy().freeze()


def copy_of(tensor: Tensor | int) -> Tensor:
    layout = api.tensor_dtype(tensor), api.tensor_shape(tensor), api.tensor_rank(tensor)
    return Tensor._make(api.tensor_new, *layout, api.tensor_const_data(tensor))


class TensorMap(Handle):
    _free = api.tensor_map_free

    def __init__(self, tensors: Mapping[str, TensorLike]) -> None:
        self._as_parameter_ = get(api.tensor_map_new)
        #: By their handles. A new object would not know whose the elements are.
        self.given: dict[int, Tensor] = {}
        for name, source in tensors.items():
            tensor = as_tensor(source)
            self.given[tensor._as_parameter_] = tensor
            api.tensor_map_set(self, encode(name), tensor)


def constant_map(tensors: Mapping[str, TensorLike]) -> TensorMap:
    return TensorMap({name: as_constant(tensor) for name, tensor in tensors.items()})


def map_from_c(tensors: TensorMap | int) -> dict[str, Tensor]:
    names = [api.tensor_map_name(tensors, index) for index in range(api.tensor_map_count(tensors))]
    given = getattr(tensors, "given", {})
    handles = {decode(name): api.tensor_map_get(tensors, name) for name in names}
    return {name: given.get(handle) or Tensor._make(api.tensor_share, handle) for name, handle in handles.items()}


def load_tensors(path: Path) -> dict[str, Tensor]:
    """From a `.safetensors`, `.npz`, `.npy`, `.params` or `.pb` file, or an index of shards."""
    tensors = TensorMap({})
    api.tensor_map_load(tensors, encode(os.fspath(path)))
    return map_from_c(tensors)


def read_tensors(content: bytes) -> dict[str, Tensor]:
    """From such a file's content."""
    tensors = TensorMap({})
    api.tensor_map_read(tensors, content, len(content))
    return map_from_c(tensors)


def save_tensors(tensors: Mapping[str, TensorLike], path: Path) -> None:
    api.tensor_map_save(TensorMap(tensors), encode(os.fspath(path)))
