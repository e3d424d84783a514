"""The files that the release wrote, and the ways to read the same facts from today's code."""

import base64
import dataclasses
import functools
import gzip
import hashlib
import inspect
import json
import re
import shutil

import msgspec
import numpy as np
from safetensors.numpy import save_file

import riparian as package
from support.commands import ROOT, riparian

PINNED = ROOT / "tests/release/ec09cb6"
SECOND = ROOT / "tests/release/2ab6674"


def pinned(name, folder=PINNED):
    data = (folder / name).read_bytes()
    return json.loads(gzip.decompress(data) if name.endswith(".gz") else data)


@functools.cache
def pinned_models():
    return pinned("models.json.gz") | pinned("models.json.gz", SECOND)


def write_model(family, folder):
    """Writes a checkpoint with the pinned settings files. Each weight follows from its tensor's name alone."""
    model = pinned_models()[family]
    folder.mkdir(parents=True)
    for name, text in model["files"].items():
        (folder / name).write_text(text)
    weights = {}
    for name, shape in model["tensors"].items():
        stream = hashlib.shake_128(name.encode()).digest(2 * int(np.prod(shape)))
        noise = np.frombuffer(stream, "<i2").reshape(shape) / 2**17
        weights[name] = (noise + ("norm" in name)).astype(np.float32)
    save_file(weights, folder / "model.safetensors")
    return folder


def users_folder(folder, release=PINNED):
    """Copies what a user of the release would have on disk, and puts the model where the tasks expect it."""
    shutil.copytree(release, folder)
    write_model("bert", folder / "encoder")
    write_model("llama", folder / "model")
    return folder


def message_of(stored):
    """Returns a pinned Kafka message as the arguments of a producer's `send`."""
    return {
        "key": stored["key"] and base64.b64decode(stored["key"]),
        "value": stored["value"] and base64.b64decode(stored["value"]),
        "headers": [(name, base64.b64decode(value)) for name, value in stored["headers"]],
    }


def commands():
    return re.findall(r"^  (\w+)  ", riparian("--help").stdout.partition("Commands:")[2], re.MULTILINE)


def flags(command):
    """Returns each flag of a command's help, with whether it takes a value."""
    options = riparian(command, "--help").stdout.partition("Options:")[2]
    found = {}
    for names, value in re.findall(r"^  (-[\w-]+(?:, -[\w-]+)*)( \S+)?", options, re.MULTILINE):
        found |= dict.fromkeys(names.split(", "), bool(value))
    return found


def metric_labels(exposition):
    """Returns the label names of each of Riparian's series in a reply from /metrics."""
    samples = re.findall(r"^(riparian_\w+)(?:\{(.*)\})? ", exposition, re.MULTILINE)
    return {name: sorted(re.findall(r'(\w+)="', labels)) for name, labels in samples if not name.endswith("_created")}


def parameters(name):
    """Returns the fields of a public class, or the parameters of a public function, such as "Judge.decide"."""
    value = functools.reduce(getattr, name.split("."), package)
    if isinstance(value, type) and issubclass(value, msgspec.Struct):
        return {field.name: field.required for field in msgspec.structs.fields(value)}
    if dataclasses.is_dataclass(value):
        return {field.name: field.default is dataclasses.MISSING for field in dataclasses.fields(value)}
    return {one.name: one.default is one.empty for one in inspect.signature(value).parameters.values()}
