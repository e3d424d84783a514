"""A text encoder with its tokenizer, and what transformers makes of the same checkpoint."""

from riparian.engine.checkpoint.files import Checkpoint
from riparian.engine.models.registry import read_encoder_config
from riparian.kernels.cpu.backend import CpuOps
from riparian.schemas.task import ModelSpec

TEXTS = [
    "I lost my card.",
    "",
    "  Why is the PIN late?!\n\tIt's been 3 days ",
    "Où est ma carte ? 我的卡丢了 🙂 ﬁne",
    "my card is late, " * 6,
]


class Model:
    """An encoder with its tokenizer."""

    def __init__(self, path, ops=None):
        checkpoint = Checkpoint(ModelSpec(path=str(path)))
        self.config = read_encoder_config(checkpoint)
        self.tokenizer = self.config.tokenizer(checkpoint)
        self.encoder = self.config.load(ops or CpuOps(), checkpoint, CpuOps)
        self.folder = checkpoint.folder

    def tokens(self, text):
        return self.tokenizer.opening + self.tokenizer.text(text).tokens + self.tokenizer.closing

    def vectors(self, texts=TEXTS):
        return self.encoder.encode_texts([self.tokens(text) for text in texts])


def vectors_of_transformers(folder, texts, pooling="mean"):
    import torch
    from transformers import AutoModel

    model = AutoModel.from_pretrained(folder, dtype=torch.float32)
    with torch.no_grad():
        states = [model(torch.tensor([tokens])).last_hidden_state[0] for tokens in texts]
    pooled = torch.stack([rows.mean(0) if pooling == "mean" else rows[0] for rows in states])
    return torch.nn.functional.normalize(pooled).numpy()


def tokens_of_transformers(folder, texts):
    from transformers import AutoTokenizer

    return [tuple(ids) for ids in AutoTokenizer.from_pretrained(folder)(texts).input_ids]
