"""Any text encoder or classifier of transformers on ONNX Runtime and OpenVINO, from texts to vectors or logits."""

from collections.abc import Sequence
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import torch
import transformers

from harness.workloads import made_up_tickets
from peers import runtimes
from peers.encoders import MiniLm, Open, open_vino_peers
from peers.runtimes import Feeds, Runtime


class _Outputs(torch.nn.Module):
    """Returns a classifier's logits, or the sum of an encoder's last hidden states."""

    def __init__(self, name: str) -> None:
        super().__init__()
        [architecture] = transformers.AutoConfig.from_pretrained(name).architectures
        self.is_classifier = architecture.endswith("ForSequenceClassification")
        kind = transformers.AutoModelForSequenceClassification if self.is_classifier else transformers.AutoModel
        self.model = kind.from_pretrained(name, attn_implementation="eager")

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        found = self.model(input_ids=input_ids, attention_mask=attention_mask)[0]
        return found if self.is_classifier else (found * attention_mask[..., None]).sum(1)


class Family(MiniLm):
    def __init__(self, name: str) -> None:
        self._name = name
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(name).backend_tokenizer
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()

    def peers(self) -> dict[str, Open]:
        from onnxruntime.transformers.optimizer import optimize_model

        stem = Path(self._name).name
        graph = runtimes.kept(f"{stem}.onnx", self._export)
        fused = runtimes.kept(
            f"{stem}-fused.onnx", lambda path: optimize_model(str(graph), "bert", 12, 768).save_model_to_file(str(path))
        )
        samples = [self._feeds([tokens]) for tokens in self._tokens(list(islice(made_up_tickets(seed=2), 100)))]
        return {
            "ONNX Runtime int8": partial(runtimes.onnx_runtime, runtimes.for_onnx_runtime_int8(fused)),
            "OpenVINO int8": open_vino_peers(graph, samples)["OpenVINO int8"],
        }

    def of_transformers(self, texts: Sequence[str]) -> np.ndarray:
        """Returns a classifier's probabilities, or an encoder's vectors, in float32."""
        model = _Outputs(self._name).eval()
        with torch.no_grad():
            feeds = (self._feeds([tokens]).values() for tokens in self._tokens(texts))
            found = torch.cat([model(*map(torch.from_numpy, feed)) for feed in feeds])
        return (found.softmax(1) if model.is_classifier else torch.nn.functional.normalize(found)).numpy()

    def _export(self, path: Path) -> None:
        example = self._feeds(self._tokens(["A card.", "Where is my new card?"]))
        axes = {name: {0: "texts", 1: "tokens"} for name in example}
        arguments = tuple(map(torch.from_numpy, example.values()))
        model = _Outputs(self._name).eval()
        torch.onnx.export(model, arguments, path, input_names=list(example), dynamic_axes=axes, dynamo=False)

    @staticmethod
    def _feeds(batch: Sequence[list[int]]) -> Feeds:
        return {name: values for name, values in MiniLm._feeds(batch).items() if name != "token_type_ids"}

    def _encode(self, runtime: Runtime, batch: Sequence[list[int]]) -> np.ndarray:
        return np.array(runtime(self._feeds(batch))[0])
