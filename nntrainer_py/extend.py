"""What a user's layers, losses and optimizers are written with. docs/extending.md says which members are public.

The decorators here check a class when it is defined, so that a slip is named there and not deep inside a step.
"""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from nntrainer_py.config.keys import (
    BOOLEAN,
    COUNT,
    FRACTION,
    NON_NEGATIVE,
    NUMBER,
    POSITIVE,
    REQUIRED,
    Configurable,
    Key,
    Kind,
    choice,
    list_of,
    register,
)
from nntrainer_py.errors import ConfigError
from nntrainer_py.layers.base import INITIALIZER, LAYERS, Layer
from nntrainer_py.layers.losses import Loss
from nntrainer_py.optimizers import OPTIMIZERS, Optimizer, Update
from nntrainer_py.program.manager import Manager
from nntrainer_py.program.var_grad import VarGrad

__all__ = [
    "BOOLEAN", "COUNT", "FRACTION", "INITIALIZER", "NON_NEGATIVE", "NUMBER", "POSITIVE",
    "Kind", "Manager", "Update", "VarGrad", "choice", "list_of",
]  # fmt: skip

C = TypeVar("C", bound=type[Configurable])

# For each base class, the most specific first: the method that a subclass defines, and its parameters.
_METHODS = {
    Loss: ("losses", ("self", "x", "label")),
    Layer: ("forward", ("self", "m", "x")),
    Optimizer: ("update", ("self", "update")),
}


def register_layer(name: str) -> Callable[[C], C]:
    """A class decorator that offers a Layer to configs as `type = name`, and a Loss as `loss = name` too."""
    return _checked_register(LAYERS, name, Layer)


def register_optimizer(name: str) -> Callable[[C], C]:
    """A class decorator that offers an Optimizer to the [Optimizer] section as `type = name`."""
    return _checked_register(OPTIMIZERS, name, Optimizer)


def _checked_register(types: dict[str, Any], name: str, base: type[Configurable]) -> Callable[[C], C]:
    if not isinstance(name, str) or not name.isidentifier():
        example = f'@register_{base.__name__.lower()}("my_type")'
        raise ConfigError(f"a type needs a name of letters, digits and underscores, as in {example}; not {name!r}")

    def enter(cls: C) -> C:
        if isinstance(cls, type) and issubclass(cls, base):  # `register` refuses anything else
            _check_class(cls)
        enter_in_registry: Callable[[C], C] = register(types, name, base)
        return enter_in_registry(cls)

    return enter


def _check_class(cls: type[Configurable]) -> None:
    base = next(base for base in _METHODS if issubclass(cls, base))
    for name, key in cls.keys.items():
        if problem := _key_problem(name, key, base):
            raise ConfigError(f"the key '{name}' of {cls.__name__} {problem}")
    name, parameters = _METHODS[base]
    method = getattr(cls, name, None)
    is_missing = method is getattr(base, name, None)
    if is_missing or not inspect.isfunction(method) or method.__code__.co_argcount < len(parameters):
        raise ConfigError(f"{cls.__name__} must define {name}({', '.join(parameters)})")


def _key_problem(name: str, key: Key[Any], base: type[Configurable]) -> str | None:
    if name != name.lower():
        return f"must be spelled '{name.lower()}', since configs ignore case"
    if name in ("type", "name", "section", "forward") or (hasattr(base, name) and name not in base.keys):
        return f"has a name that {base.__name__} uses itself; choose another"
    if not isinstance(key.kind, Kind):
        return f"needs a kind of value first, such as nntrainer_py.extend.NUMBER; not {key.kind!r}"
    if key.default is None or key.default is REQUIRED:
        return None
    if not isinstance(key.default, str):
        return f'needs its default spelled as in a config: "{key.default}", in quotes'
    try:
        key.kind.parse(key.default)
    except ValueError:
        return f"has the default '{key.default}', but takes {key.kind.expected}"
    return None
