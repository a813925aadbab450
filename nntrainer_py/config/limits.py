"""Bounds on a config, far above real use, so that a wrong or hostile file is refused quickly."""

from nntrainer_py.errors import ConfigError, Place

MAX_CHARACTERS = 2 << 20  # of a config together with its backbones; also of a list of classes
MAX_LAYERS = 10_000  # likewise together, counting the layers that a backbone's cut leaves out
MAX_NAME_LENGTH = 200
MAX_BACKBONES = 1_000
MAX_BACKBONE_DEPTH = 16
MAX_YAML_DEPTH = 16
MAX_YAML_VALUES = 200_000  # with each alias counted at the size of what it stands for


class Allowance:
    """What is left of one limit."""

    def __init__(self, limit: int, what: str) -> None:
        self.left = limit
        self._refusal = f"more than {limit:,} {what}, which is the limit; is this the right file?"

    def spend(self, amount: int, place: Place) -> None:
        self.left -= amount
        if self.left < 0:
            raise ConfigError(self._refusal, place)
