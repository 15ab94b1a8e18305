"""`from_pretrained`, which finds the family of a published model."""

from os import PathLike
from typing import Any

from dezero.models.bert import Bert, DistilBert, Roberta
from dezero.models.gpt import GPT
from dezero.models.hub import Checkpoint
from dezero.models.llama import Llama, Qwen2
from dezero.models.pretrained import Pretrained
from dezero.models.resnet import ResNet
from dezero.models.vit import ViT

FAMILIES: dict[str, type[Pretrained]] = {
    "bert": Bert,
    "distilbert": DistilBert,
    "gpt2": GPT,
    "llama": Llama,
    "qwen2": Qwen2,
    "roberta": Roberta,
    "vit": ViT,
}
"""The class for each `model_type` of a config.json."""


def from_pretrained(
    name_or_folder: str | PathLike[str],
    revision: str | None = None,
    dtype: Any = None,
    quantize: str | None = None,
    n_classes: int | None = None,
    head: str | None = None,
    dropout_ratio: float = 0.0,
) -> Any:
    """A published model, of the family and with the head that its config.json names.

    The families are BERT, DistilBERT, RoBERTa, ViT, Llama, Qwen2, GPT-2 and timm's ResNets. It
    needs the extra `hub`.

    Args:
        name_or_folder: A name on the Hugging Face Hub, which is downloaded once, or a folder.
        revision: A branch, a tag or a commit on the Hub.
        dtype: The type of the parameters, such as "bfloat16". By default float32.
        quantize: "int8" keeps the matrices in a quarter of float32's memory.
        n_classes: Put a new, untrained classifier in place of the stored head.
        head: For BERT's family: "sequence" or "token", with `n_classes`. For those and for ViT:
            "none", which gives the last hidden states.
        dropout_ratio: For fine-tuning a transformer. The config's own ratios are not applied.

    Raises:
        ValueError: It names a setting that is not implemented, or the tensors that do not fit.
        FileNotFoundError: It names a file that is missing, and says how to fetch it.
    """
    checkpoint = Checkpoint(name_or_folder, revision)
    config = checkpoint.config
    from_timm = "architecture" in config
    family = ResNet if from_timm else FAMILIES[config.choice("model_type", FAMILIES)]
    return family.load(checkpoint, dtype, quantize, n_classes, head, dropout_ratio)
