"""llama.cpp with flash attention and one KV cache, in which a batch's sequences share their prefixes."""

import ctypes
import json
from pathlib import Path

import gguf
import llama_cpp as llama
import ml_dtypes  # noqa: F401  (gives numpy its bfloat16)
import numpy as np
from safetensors.numpy import load_file

from harness.workloads import LOG_KEYS
from peers.passes import BATCH_TOKENS, MAX_READS, USUAL_SIZE, Pass

_CONTEXT = 8192
_SILENCE = llama.llama_log_callback(lambda level, text, data: None)


def write_gguf(folder: Path, path: Path) -> None:
    """Writes the same weights in llama.cpp's format, as Q8_0. It gets token ids, so it needs no tokenizer."""
    config = json.loads((folder / "config.json").read_text())
    heads, kv_heads = config["num_attention_heads"], config["num_key_value_heads"]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(kv_heads)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, stored in load_file(folder / "model.safetensors").items():
        tensor = stored.astype(np.float32)
        if count := {"q_proj": heads, "k_proj": kv_heads}.get(name.split(".")[-2]):
            # It rotates neighbouring dimensions, where the checkpoint pairs a head's two halves.
            tensor = tensor.reshape(count, 2, -1, tensor.shape[1]).transpose(0, 2, 1, 3).reshape(tensor.shape)
        form = gguf.GGMLQuantizationType["Q8_0" if tensor.ndim == 2 else "F32"]
        writer.add_tensor(names.get_name(name, [".weight"]), gguf.quants.quantize(tensor, form), raw_dtype=form)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


class LlamaCpp:
    version = f"llama-cpp-python {llama.__version__}"
    pass_size = USUAL_SIZE

    def __init__(self, folder: str, threads: int, scratch: Path) -> None:
        path = scratch / "model.gguf"
        write_gguf(Path(folder), path)
        llama.llama_log_set(_SILENCE, ctypes.c_void_p())
        llama.llama_backend_init()
        self._model = llama.llama_model_load_from_file(bytes(path), llama.llama_model_default_params())
        options = llama.llama_context_default_params()
        options.n_ctx = options.n_batch = _CONTEXT
        options.n_ubatch = BATCH_TOKENS
        options.n_seq_max = LOG_KEYS + MAX_READS
        options.kv_unified = True
        options.n_threads = options.n_threads_batch = threads
        options.flash_attn_type = llama.LLAMA_FLASH_ATTN_TYPE_ENABLED
        self._context = llama.llama_init_from_model(self._model, options)
        self._memory = llama.llama_get_memory(self._context)
        self._batch = llama.llama_batch_init(_CONTEXT, 0, options.n_seq_max)

    def __del__(self) -> None:
        llama.llama_batch_free(self._batch)
        llama.llama_free(self._context)
        llama.llama_model_free(self._model)

    def reset(self) -> None:
        llama.llama_memory_clear(self._memory, False)

    def run(self, tree: Pass) -> list[np.ndarray]:
        batch, forks = self._batch, range(LOG_KEYS, LOG_KEYS + len(tree.paths))
        llama.llama_memory_seq_rm(self._memory, tree.stream, tree.kept, -1)
        owners = [[tree.stream] if row < tree.spine else [] for row in range(len(tree.tokens))]
        for fork, path in zip(forks, tree.paths, strict=True):
            llama.llama_memory_seq_cp(self._memory, tree.stream, fork, -1, -1)
            for row in path:
                owners[row].append(fork)
        batch.n_tokens = len(tree.tokens)
        for row, (token, position) in enumerate(zip(tree.tokens, tree.positions, strict=True)):
            batch.token[row], batch.pos[row], batch.logits[row] = token, position, False
            batch.n_seq_id[row] = len(owners[row])
            for index, owner in enumerate(owners[row]):
                batch.seq_id[row][index] = owner
        for path in tree.paths:
            batch.logits[path[-1]] = True
        if status := llama.llama_decode(self._context, batch):
            raise RuntimeError(f"llama_decode returned {status}")
        rows = [llama.llama_get_logits_ith(self._context, path[-1]) for path in tree.paths]
        for fork in forks:
            llama.llama_memory_seq_rm(self._memory, fork, -1, -1)
        return [np.array([row[token] for token in read.options]) for row, read in zip(rows, tree.reads, strict=True)]
