"""ONNX Runtime and OpenVINO, each as a function from a graph's inputs to its outputs.

Converting a model takes minutes, so the graphs are kept in build/peers. This file is imported only where a
peer is used, so that the other benchmarks run without them.
"""

import logging
import threading
from collections.abc import Callable, Sequence
from importlib.metadata import version
from pathlib import Path

import nncf
import numpy as np
import onnx
import onnxruntime
import openvino
from onnxruntime import quantization

from harness import machine

Feeds = dict[str, np.ndarray]
Runtime = Callable[[Feeds], Sequence[np.ndarray]]  # Several threads may call one at once.

VERSIONS = ", ".join(f"{name} {version(name)}" for name in ("onnxruntime", "openvino", "nncf"))
_FOLDER = machine.ROOT / "build/peers"

nncf.set_log_level(logging.ERROR)
onnxruntime.disable_telemetry_events()


def kept(name: str, write: Callable[[Path], object]) -> Path:
    """Returns the graph of this name, which is written first if it isn't there."""
    path = _FOLDER / name
    finished = path.with_name(f"{name}.finished")
    if not finished.exists():
        _FOLDER.mkdir(parents=True, exist_ok=True)
        write(path)
        finished.touch()
    return path


def for_onnx_runtime_int8(graph: Path) -> Path:
    """Weights get a scale for each output, and activations one for each tensor, which is found as it runs."""

    def write(path: Path) -> None:
        options = {"DefaultTensorType": onnx.TensorProto.FLOAT}
        kinds = ["MatMul", "Attention"]
        quantization.quantize_dynamic(graph, path, op_types_to_quantize=kinds, per_channel=True, extra_options=options)

    return kept(f"{graph.stem}.int8.onnx", write)


def for_open_vino_dynamic_int8(graph: Path) -> Path:
    """Weights become int8. OpenVINO then quantises activations as it runs, if it computes in float32."""

    def write(path: Path) -> None:
        model = nncf.compress_weights(openvino.Core().read_model(graph), mode=nncf.CompressWeightsMode.INT8_ASYM)
        openvino.save_model(model, path, compress_to_fp16=False)

    return kept(f"{graph.stem}.dynamic.xml", write)


def for_open_vino_static_int8(graph: Path, samples: list[Feeds]) -> Path:
    """Activations get fixed scales from the samples, after SmoothQuant."""

    def write(path: Path) -> None:
        model = openvino.Core().read_model(graph)
        model = nncf.quantize(
            model, nncf.Dataset(samples), subset_size=len(samples), model_type=nncf.ModelType.TRANSFORMER
        )
        openvino.save_model(model, path, compress_to_fp16=False)

    return kept(f"{graph.stem}.static.xml", write)


def onnx_runtime(graph: Path, threads: int, callers: int = 1) -> Runtime:
    """The `callers` share the threads."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads // callers
    session = onnxruntime.InferenceSession(graph, options)
    return lambda feeds: session.run(None, feeds)


def open_vino(graph: Path, threads: int, callers: int = 1, **settings: str) -> Runtime:
    """The `callers` share the threads. What isn't int8 is by default bfloat16, if the processor has that."""
    settings |= {
        "NUM_STREAMS": str(callers),
        "INFERENCE_NUM_THREADS": str(threads),
        "ENABLE_HYPER_THREADING": "YES",
        "ENABLE_CPU_PINNING": "NO",  # A pinned thread would stay so for the contestants that follow.
    }
    model = openvino.Core().compile_model(graph, "CPU", settings)
    own = threading.local()

    def run(feeds: Feeds) -> Sequence[np.ndarray]:
        if not hasattr(own, "request"):
            own.request = model.create_infer_request()
        return own.request.infer(feeds, share_inputs=True).to_tuple()

    return run
