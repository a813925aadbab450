"""ResNet-18 as a backbone. Its layers have PyTorch's names, so the published weights load as they are."""

from pathlib import Path

from huggingface_hub import hf_hub_download

import nntrainer_py as nn

PUBLISHED_MODEL = "timm/resnet18.a1_in1k"


def write_backbone(folder: Path) -> None:
    """Download the weights, and write the `resnet18.ini` that names them."""
    folder.mkdir(parents=True, exist_ok=True)
    nn.write_spec(_describe(hf_hub_download(PUBLISHED_MODEL, "model.safetensors")), folder / "resnet18.ini")


def _describe(weights: str) -> nn.ModelSpec:
    spec = nn.ModelSpec(weights=weights)

    def unit(conv, norm, source, filters, size, stride, activation="none"):
        window = {"kernel_size": size, "stride": stride, "padding": size // 2}
        spec.add("conv2d", conv, input_layers=source, filters=filters, disable_bias=True, **window)
        return spec.add("batch_normalization", norm, epsilon=1e-5, momentum=0.9, activation=activation)

    unit("conv1", "bn1", spec.add("input", "image", input_shape=(3, 224, 224)), 64, 7, 2, "relu")
    x = spec.add("pooling2d", "maxpool", pooling="max", pool_size=3, stride=2, padding=1)
    for stage, filters in enumerate((64, 128, 256, 512), 1):
        for block in (0, 1):
            name, stride = f"layer{stage}.{block}", 2 if stage > 1 and block == 0 else 1
            y = unit(f"{name}.conv1", f"{name}.bn1", x, filters, 3, stride, "relu")
            y = unit(f"{name}.conv2", f"{name}.bn2", y, filters, 3, 1)
            if stride == 2:
                x = unit(f"{name}.downsample.0", f"{name}.downsample.1", x, filters, 1, 2)
            x = spec.add("addition", f"{name}.sum", input_layers=[y, x], activation="relu")
    spec.add("pooling2d", "global_pool", pooling="global_average", flatten=True)
    spec.add("fully_connected", "fc", unit=1000)
    return spec
