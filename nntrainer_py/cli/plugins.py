"""`--plugin`: the one way in which a command runs a user's Python."""

import importlib
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import SourceFileLoader
from importlib.util import find_spec, module_from_spec, spec_from_loader

from nntrainer_py.errors import ConfigError, Error, Place


@contextmanager
def imported(plugins: Sequence[str]) -> Iterator[None]:
    """Import the plugins. Whatever their code raises, now or within the block, is told as a mistake at its line."""
    files: set[str] = set()
    for plugin in plugins:
        try:
            _import(plugin, files)
        except Error:
            raise
        except (Exception, SystemExit) as cause:
            raise _mistake(cause, _last_line_in(files, cause) or Place(f"--plugin {plugin}")) from None
    try:
        yield
    except (Error, BrokenPipeError):
        raise
    except Exception as cause:
        if place := _last_line_in(files, cause):
            raise _mistake(cause, place) from None
        raise


def _import(plugin: str, files: set[str]) -> None:
    """Adds the plugin's file to `files` before it runs."""
    if plugin.endswith(".py") or os.sep in plugin:
        if not os.path.isfile(plugin):
            raise ConfigError("there is no such file", Place(f"--plugin {plugin}"))
        files.add(path := os.path.abspath(plugin))
        _import_file(path)
        return
    _search_too(os.getcwd())
    if (spec := find_spec(plugin)) is None:
        raise ConfigError("there is no such module; the name of a file must end in .py", Place(f"--plugin {plugin}"))
    files.add(spec.origin or plugin)
    importlib.import_module(plugin)


def _import_file(path: str) -> None:
    """Once only, and under its own name if that is free, so that plugins can import each other."""
    if any(getattr(module, "__dict__", {}).get("__file__") == path for module in list(sys.modules.values())):
        return
    _search_too(os.path.dirname(path))
    name = os.path.splitext(os.path.basename(path))[0].replace(".", "_")
    while name in sys.modules or ((found := find_spec(name)) and found.origin != path):
        name += "_"
    loader = SourceFileLoader(name, path)
    spec = spec_from_loader(name, loader)
    assert spec
    sys.modules[name] = module = module_from_spec(spec)
    loader.exec_module(module)


def _search_too(folder: str) -> None:
    if folder not in sys.path:
        sys.path.append(folder)  # last, so that nothing in it shadows a library


def _last_line_in(files: set[str], cause: BaseException) -> Place | None:
    if isinstance(cause, SyntaxError) and cause.filename in files:
        return Place(cause.filename, cause.lineno)
    place, entry = None, cause.__traceback__
    while entry:
        if (file := entry.tb_frame.f_code.co_filename) in files:
            place = Place(file, entry.tb_lineno)
        entry = entry.tb_next
    return place


def _mistake(cause: BaseException, place: Place) -> Error:
    return ConfigError(f"the plugin failed with {type(cause).__name__}: {cause}", place)
