"""Tells whether a user's code has changed within this kernel, so that a stopped study can go on.

It follows a function to the variables that it names, and from them to other functions, classes and the user's
own modules. It cannot see into files, installed packages, or objects that do not pickle.
"""

import copyreg
import dataclasses
import dis
import hashlib
import marshal
import pickle
import sys
import uuid
from collections import Counter, deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

_PROTOCOL = 5
_MARSHAL_VERSION = 2  # later ones depend on reference counts


class _Variable(NamedTuple):
    value: object
    digest: str


class Snapshot:
    """A digest of each of these objects by its name, and of each variable that their code uses."""

    def __init__(self, objects: Mapping[str, object]) -> None:
        self._variables: dict[tuple[str, int], _Variable] = {}
        self._assigned: set[str] = set()  # by the code itself, with `global` or `nonlocal`
        self._seen: dict[object, object] = {}  # it holds the objects, so that no other gets their id
        self._waiting = deque(objects.items())
        namesakes = Counter[str]()
        while self._waiting:
            name, value = self._waiting.popleft()
            namesakes[name] += 1
            self._variables[name, namesakes[name]] = _Variable(value, self._digest(value))

    def changes(self, earlier: "Snapshot") -> list[str]:
        """The names of the variables that differ."""
        now, then = self._digests(), earlier._digests()
        return list(dict.fromkeys(key[0] for key in (*then, *now) if now.get(key) != then.get(key)))

    def updates(self, earlier: "Snapshot") -> list[str]:
        """Those of `changes` that the code could have made itself, as to a cache or a counter."""
        changes = self.changes(earlier)
        now, then = self._variables, earlier._variables
        replaced = {key[0] for key in now if key not in then or now[key].value is not then[key].value}
        return [name for name in changes if name in self._assigned or name not in replaced]

    def _digests(self) -> dict[tuple[str, int], str]:
        return {key: variable.digest for key, variable in self._variables.items()}

    def _digest(self, value: object) -> str:
        digest = hashlib.sha256()
        try:
            _Describer(SimpleNamespace(write=digest.update), self).dump(value)
        except Exception:  # too deep, or changing as it is read: it will match nothing
            return uuid.uuid4().hex
        return digest.hexdigest()

    def _follow(self, key: object, name: str, value: object) -> None:
        if key not in self._seen:
            self._seen[key] = value
            self._waiting.append((name, value))

    def describe(self, value: Any) -> object:
        """Plain data that stands for an object, or None if pickle's own account of it will do."""
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, ModuleType):
            return self._module(value)
        if isinstance(value, property):
            return [value.fget]
        if dataclasses.is_dataclass(value) and type(value).__module__.startswith("compressbench."):
            # Its fields, without what it has worked out from them and cached.
            return [type(value), *(getattr(value, field.name, None) for field in dataclasses.fields(value))]
        if _pickles(value):
            return None
        return [getattr(value, "__wrapped__", None) or self._identity(value)]

    def _function(self, function: FunctionType) -> object:
        namespace, code = function.__globals__, function.__code__
        if not _is_users(namespace):  # it may be a decorator's, and hold the user's function
            return [function.__module__, function.__qualname__, list(_closure(function))]
        for instruction in _instructions(code):
            name = instruction.argval
            assigns_outer = instruction.opname == "STORE_DEREF" and name in code.co_freevars
            if instruction.opname == "STORE_GLOBAL" or assigns_outer:
                self._assigned.add(name)
            if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME") and name in namespace:
                self._follow((id(namespace), name), name, namespace[name])
        # A notebook's function that is defined again counts as new, so a person can always start over.
        identity = self._identity(function) if namespace.get("__name__") == "__main__" else None
        for name, value in _closure(function):
            self._follow((id(function), name), name, value)
        defaults = function.__defaults__, function.__kwdefaults__
        return [identity, marshal.dumps(code, _MARSHAL_VERSION), defaults, vars(function)]

    def _module(self, module: ModuleType) -> object:
        if _is_users(vars(module)):
            for name, member in _members(module).items():
                self._follow((id(vars(module)), name), name, member)
        return module.__name__

    def _class(self, kind: type) -> object:
        module = sys.modules.get(kind.__module__)
        if module and not _is_users(vars(module)):
            return f"{kind.__module__}.{kind.__qualname__}"
        for name, member in _members(kind).items():
            self._follow((id(kind), name), f"{kind.__name__}.{name}", member)
        return [kind.__qualname__, kind.__bases__]

    def _identity(self, value: object) -> int:
        self._seen[id(value)] = value
        return id(value)


class _Describer(pickle.Pickler):
    """Pickle walks the data. What it writes is only digested, and never loaded."""

    def __init__(self, file: Any, snapshot: Snapshot) -> None:
        super().__init__(file, _PROTOCOL)
        self._snapshot = snapshot

    def reducer_override(self, value: object) -> Any:
        description = None if value is list else self._snapshot.describe(value)
        # As the state, the description may lead back to the object.
        return NotImplemented if description is None else (list, (), description)


def _pickles(value: object) -> bool:
    """Whether pickle would write the object's contents, and not only its name."""
    try:
        return type(value) in copyreg.dispatch_table or not isinstance(value.__reduce_ex__(_PROTOCOL), str)
    except Exception:
        return False


def _is_users(namespace: Mapping[str, Any]) -> bool:
    """Whether these are the globals of the notebook or of a user's own file."""
    package = str(namespace.get("__name__")).partition(".")[0]
    folders = set(Path(namespace.get("__file__") or "").parts)
    is_installed = bool(folders & {"site-packages", "dist-packages"})
    return not is_installed and package not in (*sys.stdlib_module_names, "compressbench")


def _members(owner: type | ModuleType) -> dict[str, object]:
    """Without Python's own bookkeeping."""
    return {
        name: member
        for name, member in dict(vars(owner)).items()
        if isinstance(member, FunctionType) or not name.startswith(("__", "_abc_"))
    }


def _closure(function: FunctionType) -> Iterator[tuple[str, object]]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it is not assigned yet
            yield name, cell.cell_contents


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """Those of the code, and of the functions and comprehensions inside it."""
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)
