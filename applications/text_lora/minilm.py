"""MiniLM as a backbone, and texts as its inputs."""

import subprocess
import sys
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Padding, Tokenizer, Truncation

PUBLISHED_MODEL = "Xenova/all-MiniLM-L6-v2"
TOKENS = 128


def write_backbone(folder: Path) -> None:
    """Download the ONNX file, and convert it to `minilm.ini` and `minilm.safetensors`."""
    folder.mkdir(parents=True, exist_ok=True)
    source = hf_hub_download(PUBLISHED_MODEL, "onnx/model.onnx")
    convert = ["convert", source, folder / "minilm.ini", "--set", f"backbone.input_shape={TOKENS}"]
    if status := subprocess.run([sys.executable, "-m", "nntrainer_py", *convert]).returncode:
        sys.exit(status)


def write_tokens(path: Path, examples: list[tuple[str, str]]) -> None:
    """An `.npz` with the three inputs, by their layers' names, and the class names."""
    tokenizer = Tokenizer.from_file(hf_hub_download(PUBLISHED_MODEL, "tokenizer.json")).compile()
    padding, truncation = Padding(length=TOKENS), Truncation(TOKENS)
    encoded = [tokenizer.encode(text, padding=padding, truncation=truncation) for text, _ in examples]
    np.savez(
        path,
        input_ids=np.array([each.ids for each in encoded], np.int32),
        attention_mask=np.array([each.attention_mask for each in encoded], np.uint8),
        token_type_ids=np.array([each.type_ids for each in encoded], np.uint8),
        scores=np.array([name for _, name in examples]),
    )
