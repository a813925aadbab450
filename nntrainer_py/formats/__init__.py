"""Files that hold weights. The extension tells a `.safetensors` from nntrainer's `.bin`."""

from nntrainer_py.config.document import extension_of
from nntrainer_py.engine import Engine
from nntrainer_py.errors import Place, WeightsError
from nntrainer_py.formats.named_weights import Loaded, read_safetensors, warn_of_missing, write_safetensors
from nntrainer_py.formats.nntrainer_bin import read_bin, write_bin
from nntrainer_py.formats.notes import Notes, read_names_beside, write_names_beside

__all__ = ["Notes", "read_configured_weights", "read_weights", "write_weights"]


def read_configured_weights(engine: Engine) -> Notes:
    """Load the files that the config's `weights` key names, later ones over earlier ones.

    A weight that trains may be new, as a head's or an adapter's is. One that is frozen should be in some file.
    """
    graph, class_names = engine.compiler.graph, None
    files = [_read(path, engine, resume=False, lazily=True) for path in graph.settings.weights or ()]
    if files:
        # A layer that trains may have weights that do not, and one with LoRA has only frozen ones besides.
        new = {weight.layer for weight in graph.saved_weights() if weight.trainable and "lora" not in weight.name}
        new |= {node.name for node in graph.nodes if node.layer.section.initial or node.layer.takes_label}
        lacking = (weight for weight in graph.saved_weights() if not any(weight in file.found for file in files))
        missing = [weight for weight in lacking if not weight.trainable and weight.layer not in new]
        warn_of_missing(missing, graph.settings.place("weights"))
    for file in files:
        class_names = file.notes.class_names or class_names
    return Notes(0, class_names)


def read_weights(path: str, engine: Engine, resume: bool) -> Notes:
    loaded = _read(path, engine, resume, lazily=False)
    warn_of_missing(loaded.missing, Place(path))
    return loaded.notes


def _read(path: str, engine: Engine, resume: bool, lazily: bool) -> Loaded:
    if extension_of(path) == ".safetensors":
        return read_safetensors(path, engine, resume, lazily)
    if extension_of(path) in (".pt", ".pth", ".ckpt", ".onnx"):
        advice = "give an ONNX file as a backbone, and save PyTorch's weights with safetensors.torch.save_file"
        raise WeightsError(f"weights come from a .safetensors or a .bin; {advice}", Place(path))
    names = read_names_beside(path)
    return Loaded(Notes(read_bin(path, engine, resume, lazily), names), [], set(engine.compiler.graph.saved_weights()))


def write_weights(path: str, engine: Engine, notes: Notes, optimizer_state: bool, trainable_only: bool) -> None:
    if extension_of(path) == ".safetensors":
        write_safetensors(path, engine, notes, optimizer_state, trainable_only)
        return
    if trainable_only:
        raise WeightsError("a .bin has no names, so it holds all weights; write a .safetensors", Place(path))
    write_bin(path, engine, notes.epochs, optimizer_state)
    write_names_beside(path, None if engine.compiler.graph.settings.classes else notes.class_names)
