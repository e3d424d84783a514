"""A model's files, in a folder or on the Hugging Face hub."""

import os
import re
import zlib
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (gives numpy the bfloat16 that safetensors asks it for)
import msgspec
from safetensors import safe_open

from riparian.engine.checkpoint.digests import digest_of_files
from riparian.engine.checkpoint.hub import HubSnapshot
from riparian.schemas.errors import RiparianError
from riparian.schemas.task import ModelSpec

_WEIGHTS_INDEX = "model.safetensors.index.json"
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")


class Checkpoint:
    """A model's files. Weights are downloaded only when they are asked for, so that showing a prompt needs none."""

    def __init__(self, model: ModelSpec) -> None:
        self._model = model
        self.name = model.path
        self._snapshot: HubSnapshot | None = None
        if os.path.isdir(model.path):
            self.folder = Path(model.path)
        elif _HUB_NAME.fullmatch(model.path):
            self._snapshot = HubSnapshot(model.path, model.revision)
            self.folder = self._snapshot.folder
        else:
            raise self.error("there is no such folder. A model's folder is given relative to the task file.")

    def error(self, message: str) -> RiparianError:
        """Returns an error whose message names this model."""
        return RiparianError(f"model {self.name}: {message}")

    def _paths(self, names: Sequence[str]) -> list[Path]:
        """Returns the files' paths, after any download. A path doesn't exist only if the model has no such file."""
        if self._snapshot is not None:
            self._snapshot.fetch(names)
        return [self.folder / name for name in names]

    def read(self, name: str) -> bytes | None:
        """Returns a file's content, or None if the model has no such file."""
        [path] = self._paths([name])
        try:
            return path.read_bytes()
        except FileNotFoundError:
            if path.is_symlink():
                raise self.error(f"{name} is a link to a file that is missing. Copy the model with cp -rL.") from None
            return None
        except OSError as error:
            raise self.error(f"{name}: {error.strerror}") from None

    def json(self, name: str, kind: Any = dict[str, Any], required: bool = True) -> Any:
        """Decodes a JSON file as the type `kind`. A missing file that isn't required reads as an empty object."""
        data = self.read(name)
        if data is None and required:
            raise self.error(f"{name} is missing")
        try:
            return msgspec.json.decode(b"{}" if data is None else data, type=kind)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise self.error(f"{name}: {error}") from None

    @cached_property
    def weight_files(self) -> list[Path]:
        """Returns the paths of the safetensors files, after any download."""
        shards = self.json(_WEIGHTS_INDEX, required=False).get("weight_map", {})
        names = sorted(set(shards.values())) or ["model.safetensors"]
        paths = self._paths(names)
        for name, path in zip(names, paths, strict=True):
            if not path.is_file():
                raise self.error(f"{name} is missing. Riparian reads only safetensors, which transformers saves.")
        return paths

    @cached_property
    def digest(self) -> str:
        """Returns the digest of the weights. Raises if the task expects another."""
        digest = digest_of_files(self.weight_files)
        expected = self._model.digest
        if expected is not None and expected.lower().removeprefix("sha256:") != digest:
            raise self.error(f"its weights have the digest {digest}, but the task expects {expected}")
        return digest

    def tensor_checksums(self) -> dict[str, int]:
        """Returns the CRC-32 of each tensor, by its name."""
        checksums = {}
        for path in self.weight_files:
            file: Any = safe_open(path, "numpy")
            for name in file.keys():  # noqa: SIM118  (the file is no mapping)
                checksums[name] = zlib.crc32(file.get_tensor(name).tobytes())
        return checksums
