"""The engines of one process. Tasks that read the same layers of the same model share one, and its cache."""

import logging
import threading
from collections.abc import Hashable
from functools import partial
from typing import TypeAlias
from weakref import WeakValueDictionary

from riparian.engine.checkpoint.files import Checkpoint
from riparian.engine.devices import selfcheck
from riparian.engine.devices.backends import PRECISIONS, choose_device, open_backend
from riparian.engine.devices.settings import Settings
from riparian.engine.models.config import Config
from riparian.engine.models.decoder import load_decoder
from riparian.engine.models.encoders.protocol import EncoderConfig
from riparian.engine.parallel.leader import load_parallel
from riparian.engine.runtime.encoder_engine import EncoderEngine
from riparian.engine.runtime.engine import Engine

log = logging.getLogger(__name__)

AnyEngine: TypeAlias = Engine | EncoderEngine


class EnginePool:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        # An engine is freed when the last task that uses it is.
        self._loaded: WeakValueDictionary[Hashable, AnyEngine] = WeakValueDictionary()
        self._loading = threading.Lock()

    def open(
        self,
        checkpoint: Checkpoint,
        config: Config | EncoderConfig,
        precision: str | None,
        read_layers: tuple[int, ...],
        cache_share: float = 1,
    ) -> AnyEngine:
        """Returns the engine of a model, and loads it unless another task has done so.

        A language model that is loaded now gets `cache_share` of the memory that the settings give to the KV cache.
        """
        precision_that_runs = precision or PRECISIONS[choose_device(self.settings)][0]
        key = checkpoint.digest, repr(config), read_layers, precision_that_runs
        with self._loading:
            engine = self._loaded.get(key)
            if engine is None:
                if isinstance(config, Config):
                    engine = self._load_decoder(checkpoint, config, precision, read_layers, cache_share)
                else:
                    engine = self._load_encoder(checkpoint, config, precision)
                self._loaded[key] = engine
            return engine

    def loaded(self) -> list[AnyEngine]:
        """Returns the engines that some task still uses. It doesn't wait for one that is loading."""
        engines = (reference() for reference in self._loaded.valuerefs())
        return [engine for engine in engines if engine is not None]

    def _load_decoder(
        self,
        checkpoint: Checkpoint,
        config: Config,
        precision: str | None,
        read_layers: tuple[int, ...],
        cache_share: float,
    ) -> Engine:
        if self.settings.tensor_parallel > 1:
            model = load_parallel(checkpoint, config, self.settings, precision, read_layers)
        else:
            model = load_decoder(checkpoint, open_backend(self.settings, precision, config), read_layers)
        return Engine(model, self.settings, cache_share)

    def _load_encoder(self, checkpoint: Checkpoint, config: EncoderConfig, precision: str | None) -> EncoderEngine:
        if self.settings.tensor_parallel > 1:
            log.info(
                "model %s is an encoder, which runs on one device whatever --tensor-parallel says", checkpoint.name
            )
        open_ops = partial(open_backend, self.settings, precision)
        ops = open_ops()
        if choose_device(self.settings) == "cuda" and (fault := selfcheck.fault(ops)):
            raise checkpoint.error(f"{ops.describe()} failed its self-check: {fault}. Use --device cpu.")
        try:
            return EncoderEngine(config.load(ops, checkpoint, open_ops), config, ops, self.settings)
        except ops.memory_errors as error:
            raise checkpoint.error(f"it doesn't fit in memory ({type(error).__name__})") from None
