"""Compiles a QDQ model with one input for the device, and says how far its results are from ONNX Runtime's.

python3 against_onnxruntime.py ACCELERATOR MODEL.onnx [INPUT.npy]...

ACCELERATOR is the program of main.cpp. Without inputs, it takes four of noise.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime

accelerator, model, *files = sys.argv[1:]
options = onnxruntime.SessionOptions()
# Otherwise, on x86 without VNNI, sums of two products saturate at 16 bits.
options.add_session_config_entry("session.x64quantprecision", "1")
session = onnxruntime.InferenceSession(model, options)
(port,) = session.get_inputs()
noise = [np.random.default_rng(seed).standard_normal(port.shape, np.float32) for seed in range(4)]

with tempfile.TemporaryDirectory() as folder:
    compiled, inputs, results = (Path(folder, name) for name in ("compiled.onnx", "inputs.npz", "results.npz"))
    subprocess.run([accelerator, "compile", model, compiled], check=True)
    for x in [np.load(file) for file in files] or noise:
        np.savez(inputs, **{port.name: x})
        subprocess.run([accelerator, "run", compiled, inputs, results], check=True)
        got, wanted = np.load(results)["out0"], session.run(None, {port.name: x})[0]
        print(f"{(got == wanted).sum()} of {got.size} are equal; the others are within {abs(got - wanted).max():g}")
