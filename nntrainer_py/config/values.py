"""Reading the few keys that the front end acts on itself."""

from typing import TypeVar

from nntrainer_py.config.keys import Kind
from nntrainer_py.config.spec import Section
from nntrainer_py.errors import ConfigError

T = TypeVar("T")


def take(section: Section, key: str, kind: Kind[T]) -> T | None:
    """Remove `key` from the section and return its parsed value, or None if it is absent."""
    value = section.values.pop(key, None)
    try:
        return None if value is None else kind.parse(value.text)
    except ValueError:
        assert value is not None
        message = f"[{section.name}] {key} is '{value.text}', but must be {kind.expected}"
        raise ConfigError(message, value.place) from None
