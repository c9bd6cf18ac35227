"""The real models that benchmarks and peer tests use. Each is fetched or exported once, outside the checkout.

`python -m benchmarks.models` gets them all and prints where they are.
"""

import tempfile
from pathlib import Path

import huggingface_hub
import platformdirs

MINILM_REPOSITORY = "Xenova/all-MiniLM-L6-v2"
RESNET_REPOSITORY = "microsoft/resnet-50"


def minilm() -> Path:
    """A six-layer BERT encoder, as its publisher exported it. Sizes: `batch_size`, `sequence_length`."""
    return Path(huggingface_hub.hf_hub_download(MINILM_REPOSITORY, "onnx/model.onnx"))


def resnet50() -> Path:
    """ResNet-50 for 224x224 images, as `torch.onnx.export` writes it by default. Sizes: `batch`."""
    path = platformdirs.user_cache_path("rushlight-models", ensure_exists=True) / "resnet50.onnx"
    if not path.exists():
        # An interrupted export must not be mistaken for a model by the next run.
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            draft = Path(folder, path.name)
            _export_resnet50(draft)
            draft.replace(path)
    return path


def _export_resnet50(path: Path) -> None:
    import torch
    import transformers

    model = transformers.ResNetForImageClassification.from_pretrained(RESNET_REPOSITORY).eval()
    torch.onnx.export(
        model,
        (torch.zeros(2, 3, 224, 224),),  # PyTorch would fix a batch of 1.
        path,
        input_names=["pixel_values"],
        output_names=["logits"],
        dynamic_shapes=({0: "batch"},),
        external_data=False,
        verbose=False,
    )


if __name__ == "__main__":
    for fetch in (minilm, resnet50):
        print(f"{fetch.__name__}: {fetch()}")
