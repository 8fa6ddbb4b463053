#!/usr/bin/env python3
"""Each operator alone on about a million elements, in nanoseconds per element, beside NumPy where that has it.

Run it from the project's root after `cargo build --release`. It needs NumPy. A dash is a type that is refused.
"""

from __future__ import annotations

import argparse
import json
import re
import struct
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from executor import fastest

SIDE = 1024
ELEMENTS = SIDE * SIDE
MATRIX, IMAGE = (SIDE, SIDE), (4, 64, 64, 64)
CODES = {"float16": "F16", "float32": "F32", "float64": "F64", "bool": "BOOL", "uint8": "U8"}
CODES |= {f"int{bits}": f"I{bits}" for bits in (8, 16, 32, 64)}

Array = np.ndarray[Any, Any]


@dataclass(frozen=True)
class Operand:
    """Uniform numbers. Without a `dtype` it takes that of the column, and integers lie from 1 to 99."""

    shape: tuple[int, ...]
    low: float = -1
    high: float = 1
    dtype: str | None = None

    def array(self, column: str, seed: int) -> Array:
        dtype = np.dtype(self.dtype or column)
        low, high = (1, 100) if self.dtype is None and dtype.kind != "f" else (self.low, self.high)
        numbers = np.asarray(np.random.default_rng(seed).uniform(low, high, self.shape))
        return np.asarray(numbers if dtype.kind == "f" else np.floor(numbers)).astype(dtype)


OPERANDS = {
    "x": Operand(MATRIX),
    "y": Operand(MATRIX),
    "positive": Operand(MATRIX, 1, 2),
    "near_one": Operand(MATRIX, 0.99, 1.01),
    "row": Operand((SIDE,)),
    "column": Operand((SIDE, 1)),
    "scalar": Operand(()),
    "mask": Operand(MATRIX, 0, 2, "bool"),
    "other_mask": Operand(MATRIX, 0, 2, "bool"),
    "places": Operand(MATRIX, 0, SIDE, "int32"),
    "shifts": Operand(MATRIX, 0, 8, "int32"),
    "rows": Operand((SIDE,), 0, SIDE, "int32"),
    "pairs": Operand((2, *MATRIX), 0, SIDE, "int32"),
    "line": Operand((4, 64, 4096)),
    "image": Operand(IMAGE),
    "quarter": Operand((4, 64, 32, 32)),
    "volume": Operand((1, 32, 32, 32, 32)),
    "channels": Operand((64,), 0.5, 1),
    "tall": Operand((16384, 64)),
    "stack": Operand((256, 64, 64)),
    "weight": Operand((64, 64)),
    "kernel1": Operand((64, 64, 3)),
    "kernel2": Operand((64, 64, 3, 3)),
    "kernel3": Operand((32, 32, 2, 2, 2)),
    "depthwise": Operand((64, 1, 3, 3)),
    "zero": Operand((), 0, 9, "int32"),
}

SAME_IN_NUMPY = "abs ceil copy cos cosh exp floor isfinite isinf isnan negative round sign sin sinh tan tanh trunc"
BINARY_IN_NUMPY = "add subtract multiply maximum minimum equal not_equal less less_equal greater greater_equal"
QUANTISED = "0.5f, 3, 0.3f, 2, 0.4f, 1"
WINDOW = "pool_size=3, strides=2, padding=1"


def cases() -> Iterator[tuple[str, str | None]]:
    """Each call in Relay, and in NumPy."""
    yield from ((f"{op}(%x)", f"np.{op}(x)") for op in SAME_IN_NUMPY.split())
    yield from ((f"{op}(%x)", f"np.arc{op[1:]}(x)") for op in ["acos", "asin", "asinh", "atan", "atanh"])
    yield from ((f"{op}(%positive)", f"np.{op}(positive)") for op in ["log", "log2", "log10", "sqrt"])
    yield from ((f"{op}(%x)", None) for op in ["erf", "sigmoid", "nn.relu", "nn.leaky_relu", "nn.dropout"])
    yield from ((f"{op}(%x, %y)", f"np.{op}(x, y)") for op in BINARY_IN_NUMPY.split())
    for op, peer in [("divide", "divide"), ("floor_divide", "floor_divide"), ("mod", "fmod"), ("floor_mod", "mod")]:
        yield f"{op}(%x, %positive)", f"np.{peer}(x, positive)"
    for op in ["and", "or", "xor"]:
        yield f"logical_{op}(%mask, %other_mask)", f"np.logical_{op}(mask, other_mask)"
        yield f"bitwise_{op}(%x, %y)", f"np.bitwise_{op}(x, y)"
    for axis in (0, 1):
        for op in ["sum", "mean", "max", "min", "argmax", "argmin", "cumsum", "sort", "argsort"]:
            yield f"{op}(%x, axis={axis})", f"np.{op}(x, {axis})"
        for op, operand in [("prod", "near_one"), ("cumprod", "near_one"), ("all", "mask"), ("any", "mask")]:
            yield f"{op}(%{operand}, axis={axis})", f"np.{op}({operand}, {axis})"
        yield f"topk(%x, k=8, axis={axis})", f"np.argpartition(x, 8, {axis})"
        yield f"take(%x, %rows, axis={axis})", f"np.take(x, rows, {axis})"
        yield f"gather(%x, %places, axis={axis})", f"np.take_along_axis(x, places, {axis})"
        yield f"concatenate((%x, %y), axis={axis})", f"np.concatenate((x, y), {axis})"
        yield f"stack((%x, %y), axis={2 * axis})", f"np.stack((x, y), {2 * axis})"
        yield f"reverse(%x, axis={axis})", f"np.flip(x, {axis}).copy()"
        yield f"repeat(%x, repeats=2, axis={axis})", f"np.repeat(x, 2, {axis})"
        yield from ((f"nn.{op}(%x, axis={axis})", None) for op in ["softmax", "log_softmax"])
    for mode in ["update", "add", "mul", "max", "mean"]:
        yield f'scatter_elements(%x, %places, %y, axis=1, reduction="{mode}")', None
    for mode, peer in [("add", "add"), ("min", "minimum")]:
        yield f'scatter_nd(%x, %pairs, %y, mode="{mode}")', f"np.{peer}.at(x.copy(), tuple(pairs), y)"
        yield f'scatter_nd(%x, expand_dims(%rows, axis=0), %y, mode="{mode}")', f"np.{peer}.at(x.copy(), rows, y)"
    for mode in ["constant", "edge", "reflect"]:
        yield f'nn.pad(%x, 0, pad_width=[[2, 2], [2, 2]], pad_mode="{mode}")', f"np.pad(x, 2, '{mode}')"
    for kind in ["max", "avg"]:
        for axes, data in enumerate(["line", "image", "volume"], 1):
            yield f"nn.{kind}_pool{axes}d(%{data}, {WINDOW})", None
        yield f"nn.{kind}_pool2d_grad(%quarter, %image, {WINDOW})", None
        yield f"nn.global_{kind}_pool2d(%image)", None
        yield f"nn.adaptive_{kind}_pool2d(%image, output_size=7)", None
    for method in ["nearest_neighbor", "linear", "cubic"]:
        yield f'image.resize2d(%quarter, size=[64, 64], method="{method}")', None
    yield from OTHERS.items()


OTHERS = {
    "acosh(%positive)": "np.arccosh(positive)",
    "rsqrt(%positive)": None,
    "clip(%x, a_min=0, a_max=6)": "np.clip(x, 0, 6)",
    "logical_not(%mask)": "~mask",
    "bitwise_not(%x)": "~x",
    'cast(%x, dtype="int16")': "x.astype('int16')",
    "cast_like(%places, %x)": "places.astype(x.dtype)",
    'reinterpret(%x, dtype="uint32")': None,
    "trunc_divide(%x, %positive)": None,
    "trunc_mod(%x, %positive)": None,
    "power(%positive, %x)": "positive**x",
    "left_shift(%places, %shifts)": "places << shifts",
    "right_shift(%places, %shifts)": "places >> shifts",
    "where(%mask, %x, %y)": "np.where(mask, x, y)",
    "zeros(shape=[1024, 1024])": None,
    "ones(shape=[1024, 1024])": "np.ones((1024, 1024), 'f')",
    "full(%scalar, shape=[1024, 1024])": "np.full((1024, 1024), scalar)",
    "zeros_like(%x)": None,
    "ones_like(%x)": "np.ones_like(x)",
    "full_like(%x, %scalar)": "np.full_like(x, scalar)",
    "dyn.zeros(shape_of(%x))": None,
    "dyn.ones(shape_of(%x))": None,
    "dyn.full(%scalar, shape_of(%x))": None,
    'arange(%zero, ndarray_size(%x), 1, dtype="int32")': "np.arange(zero, x.size, dtype='int32')",
    "one_hot(%rows, %scalar, -%scalar, depth=1024)": None,
    "meshgrid((%row, %row))": "np.meshgrid(row, row, indexing='ij')",
    "trilu(%x, 0)": "np.triu(x)",
    "reshape(%x, newshape=[-1])": "x.flatten()",
    "reshape_like(%x, %image)": None,
    "dyn.reshape(%x, shape_of(%image))": None,
    "squeeze(expand_dims(%x, axis=1))": None,
    "nn.batch_flatten(%image)": None,
    "annotation.stop_fusion(annotation.checkpoint(%x))": None,
    "transpose(%x)": "x.T.copy()",
    "split(%x, indices_or_sections=4, axis=1)": "[part.copy() for part in np.split(x, 4, 1)]",
    "tile(%row, reps=[512, 2])": "np.tile(row, (512, 2))",
    "strided_slice(%x, begin=[0, 0], end=[1024, 1024], strides=[1, 2])": "x[:, ::2].copy()",
    "dyn.strided_slice(%x, stack((%zero,)), stack((1024,)), stack((1,)))": "x[zero:].copy()",
    "strided_set(%x, %column, stack((0, %zero)), stack((1024, %zero + 1)), stack((1, 1)))": None,
    "slice_like(%x, %y)": None,
    "broadcast_to(%column, shape=[1024, 1024])": "np.broadcast_to(column, (1024, 1024)).copy()",
    "broadcast_to_like(%row, %x)": None,
    "dyn.broadcast_to(%row, shape_of(%x))": None,
    "collapse_sum_like(%x, %row)": None,
    "collapse_sum_to(%x, shape_of(%column))": None,
    'layout_transform(%image, src_layout="NCHW", dst_layout="NCHW4c")': None,
    "gather_nd(%x, %pairs)": "x[tuple(pairs)]",
    "adv_index((%x, %places, %rows))": "x[places, rows]",
    "argwhere(%mask)": "np.argwhere(mask)",
    "sort(reshape(%x, newshape=[-1]))": "np.sort(x, None)",
    "cumsum(%x)": "np.cumsum(x)",
    "variance(%x, %column, axis=1)": "np.var(x, 1)",
    'einsum((%stack, %stack), equation="bij,bkj->bik")': None,
    "nn.dense(%tall, %weight)": "tall @ weight.T",
    "nn.matmul(%tall, %weight)": "tall @ weight",
    "nn.batch_matmul(%stack, %stack)": "stack @ stack",
    "nn.conv1d(%line, %kernel1, padding=1)": None,
    "nn.conv2d(%image, %kernel2, padding=1)": None,
    "nn.conv2d(%image, %depthwise, padding=1, groups=64)": None,
    "nn.conv3d(%volume, %kernel3)": None,
    "nn.conv1d_transpose(%line, %kernel1)": None,
    "nn.conv2d_transpose(%quarter, %kernel2, strides=2)": None,
    "nn.conv2d_backward_weight(%image, %image, padding=1, kernel_size=3)": None,
    "nn.adaptive_avg_pool1d(%line, output_size=100)": None,
    "nn.bias_add(%image, %channels)": None,
    "nn.prelu(%image, %channels)": None,
    "nn.batch_norm(%image, %channels, %channels, %channels, %channels).0": None,
    "nn.layer_norm(%x, %row, %row)": None,
    "nn.instance_norm(%image, %channels, %channels)": None,
    "nn.group_norm(%image, %channels, %channels, num_groups=8)": None,
    "nn.l2_normalize(%x, eps=0.001f, axis=1)": None,
    "nn.lrn(%image)": None,
    "nn.mirror_pad(%x, pad_width=[[2, 2], [2, 2]])": "np.pad(x, 2, 'symmetric')",
    "nn.upsampling(%quarter, scale_h=2, scale_w=2)": None,
    "nn.depth_to_space(%image, block_size=2)": None,
    "nn.space_to_depth(%image, block_size=2)": None,
    "nn.cross_entropy(%positive, %x)": None,
    "nn.cross_entropy_with_logits(%x, %y)": None,
    "nn.nll_loss(%x, %rows, %row)": None,
    'qnn.quantize(%x, 0.01f, 3, out_dtype="int8")': None,
    "qnn.dequantize(%x, 0.01f, 3)": None,
    "qnn.requantize(%x, 0.5f, 3, 0.3f, 2)": None,
    'qnn.requantize(%x, 0.5f, 3, 0.3f, 2, compute_dtype="float32")': None,
    f"qnn.add(%x, %y, {QUANTISED})": None,
    f"qnn.mul(%x, %y, {QUANTISED})": None,
    "qnn.concatenate((%x, %y), (0.5f, 0.3f), (3, 2), 0.4f, 1)": None,
    "qnn.dense(%tall, %weight, 3, 2, 1f, 1f)": None,
    "qnn.dense(%tall, %weight, %zero, %zero, 1f, 1f)": None,
    "qnn.conv2d(%image, %kernel2, 3, 2, 1f, 1f, padding=1)": None,
    "qnn.conv2d(%image, %kernel2, %zero, %zero, 1f, 1f, padding=1)": None,
}


def save_tensors(path: Path, arrays: dict[str, Array]) -> None:
    header, end = {}, 0
    for name, array in arrays.items():
        start, end = end, end + array.nbytes
        header[name] = {"dtype": CODES[array.dtype.name], "shape": array.shape, "data_offsets": [start, end]}
    encoded = json.dumps(header).encode()
    encoded += b" " * (-len(encoded) % 8)
    path.write_bytes(struct.pack("<Q", len(encoded)) + encoded + b"".join(array.tobytes() for array in arrays.values()))


def operands(call: str, dtype: str) -> dict[str, Array]:
    names = dict.fromkeys(re.findall(r"%(\w+)", call))
    return {name: OPERANDS[name].array(dtype, seed) for seed, name in enumerate(names)}


@dataclass
class Bench:
    irpass: Path
    folder: Path
    threads: int
    repeat: int

    def ours(self, call: str, dtype: str, *passes: str) -> float | None:
        """In seconds. `None` where the program is refused."""
        arrays = operands(call, dtype)
        types = (f"%{name}: Tensor[({', '.join(map(str, x.shape))}), {x.dtype}]" for name, x in arrays.items())
        (self.folder / "call.relay").write_text(f"def @main({', '.join(types)}) {{ {call} }}\n")
        save_tensors(self.folder / "inputs.safetensors", arrays)
        flags = ["--threads", str(self.threads), "--repeat", str(self.repeat), "--stats", "stats.json", *passes]
        command = [str(self.irpass), "run", "call.relay", "--inputs", "inputs.safetensors", *flags]
        outcome = subprocess.run(command, cwd=self.folder, capture_output=True, check=False)
        if outcome.returncode == 2:
            return None
        outcome.check_returncode()
        return float(json.loads((self.folder / "stats.json").read_text())["min_ms"]) / 1e3

    def numpy(self, call: str, peer: str | None, dtype: str) -> float | None:
        if peer is None:
            return None
        work: Callable[[], object] = partial(eval, compile(peer, call, "eval"), {"np": np} | operands(call, dtype))
        try:
            return fastest(work, self.repeat)
        except TypeError:
            return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="only the calls that hold one of these (default: all)")
    parser.add_argument("--irpass", type=Path, default=Path("target/release/irpass"))
    parser.add_argument("--dtypes", default="float32,float64,int32,int8", help="NumPy and the gradient take the first")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--repeat", type=int, default=5)
    args = parser.parse_args()
    dtypes = args.dtypes.split(",")
    print("".join(f"{title:>9}" for title in ["NumPy", *dtypes, "gradient"]))
    with tempfile.TemporaryDirectory() as folder, np.errstate(all="ignore"):
        bench = Bench(args.irpass.resolve(), Path(folder), args.threads, args.repeat)
        for call, peer in cases():
            if not args.words or any(word in call for word in args.words):
                times = [bench.numpy(call, peer, dtypes[0]), *(bench.ours(call, dtype) for dtype in dtypes)]
                times.append(bench.ours(call, dtypes[0], "-p", "gradient"))
                cells = ("-" if time is None else f"{1e9 * time / ELEMENTS:.2f}" for time in times)
                print("".join(f"{cell:>9}" for cell in cells), "", call, flush=True)


if __name__ == "__main__":
    main()
