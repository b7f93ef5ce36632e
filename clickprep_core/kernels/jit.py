"""The decorators for compiled code, and the folder in which Numba caches it.

Numba notices a change in a kernel's own file, but not in what it imports. And two processes that store
different signatures in one folder can mix them up. So each kernel and signature has its own folder, named by
a digest of all the code and constants that go into it.
"""

from __future__ import annotations

import dis
import functools
import hashlib
import os
import pickle
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import register_jitable

from clickprep_core.machine import cache_folder
from clickprep_core.progress import log

Function = TypeVar("Function", bound=Callable[..., Any])

# Without Numba's runtime there is no reference counting in hot loops, and no allocation: callers
# pass in every array.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_config: Any = numba.config
_OWN_SOURCES = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL and cannot allocate arrays.

    It takes arrays, Python numbers and named tuples of them, and returns numbers or nothing.
    """
    dispatcher: Any = numba.njit(function, nogil=True, **_OPTIONS)
    dispatcher.compile = functools.partial(_compile_cached, dispatcher)  # `cache=True`, in our own folder
    return cast(Function, dispatcher)


def inlined(function: Function) -> Function:
    """Let kernels call a small function, which is compiled into their bodies."""
    return cast(Function, register_jitable(forceinline=True, **_OPTIONS)(function))


def outlined(function: Function) -> Function:
    """Let kernels call a large or rarely needed function."""
    return cast(Function, register_jitable(**_OPTIONS)(function))


@global_compiler_lock  # type: ignore[untyped-decorator]
def _compile_cached(dispatcher: Any, signature: Any) -> Any:
    """Load a kernel for these argument types, or compile and store it."""
    folder = cache_root() / f"{dispatcher.__name__}-{_digest(dispatcher, signature)}"
    users_folder = _config.CACHE_DIR
    try:
        if not folder.exists():
            _announce_compiling()
        folder.mkdir(parents=True, exist_ok=True)
        _config.CACHE_DIR = str(folder)
        try:
            dispatcher.enable_caching()
        finally:
            _config.CACHE_DIR = users_folder
        # Before a load, Numba imports all that it can compile, and SciPy. Machine code needs none of it.
        with suppress(AttributeError):
            dispatcher._cache.load_overload = dispatcher._cache._load_overload
        return type(dispatcher).compile(dispatcher, signature)
    except (OSError, EOFError, pickle.UnpicklingError):  # a full disk or a cut file only costs time
        shutil.rmtree(folder, ignore_errors=True)
        return type(dispatcher).compile(dispatcher, signature)


def _digest(dispatcher: Any, signature: Any) -> str:
    arguments = [(str(kind), getattr(kind, "fields", None)) for kind in signature]
    settings = sorted(item for item in os.environ.items() if item[0].startswith("NUMBA_"))
    toolchain = numba.__version__, np.__version__, dispatcher.targetctx.codegen().magic_tuple(), settings
    parts = _describe(dispatcher), dispatcher.__code__.co_filename, arguments, toolchain, _OWN_SOURCES
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def _describe(value: Any) -> object:
    """Describe a global of compiled code. Numba builds its value into the machine code."""
    value = getattr(value, "py_func", value)
    if isinstance(value, FunctionType):
        return _describe_code(value.__code__, value), value.__defaults__
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    if isinstance(value, ModuleType) and value.__name__ not in ("math", "numpy"):
        raise TypeError(f"compiled code must import the names that it uses from {value.__name__}")
    return value, getattr(value, "_fields", None)


@functools.cache
def _describe_code(code: CodeType, function: FunctionType) -> object:
    names = [step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"]
    used = {name: _describe(function.__globals__.get(name)) for name in names}
    constants = [_describe_code(c, function) if isinstance(c, CodeType) else c for c in code.co_consts]
    return code.co_code, code.co_names, constants, used


@functools.cache
def cache_root() -> Path:
    """Find a folder that the user can write, so that a read-only install caches too."""
    stated = os.environ.get("NUMBA_CACHE_DIR")
    preferred = Path(stated, "clickprep") if stated else cache_folder()
    for root in (preferred, Path(tempfile.gettempdir()) / f"clickprep-{os.getuid()}"):
        with suppress(OSError):
            root.mkdir(mode=0o700, parents=True, exist_ok=True)
            # Cached kernels are code: in a shared temporary folder, only our own will do.
            if os.access(root, os.W_OK) and (root == preferred or root.lstat().st_uid == os.getuid()):
                return root
    return Path(tempfile.mkdtemp(prefix="clickprep-"))


@functools.cache
def _announce_compiling() -> None:
    log.info("compiling kernels; later runs load them from a cache")
