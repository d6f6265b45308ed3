"""Wraps a function of another library when that library is imported, in a way that can be undone."""

import functools
import importlib
import inspect
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from types import FunctionType, MethodType, ModuleType
from typing import Any

import wrapt

from runtape_sdk.capture.own_errors import warn_once

Wrapper = Callable[[Any, Any, tuple[Any, ...], dict[str, Any]], Any]
"""In wrapt's form: the wrapped function, the instance, the positional arguments and the keywords."""
_WRAPPED_BY = "__runtape_seams__"


@dataclass(eq=False)
class Seam:
    """A function of another library, to be wrapped when that library is imported."""

    module: str
    """The module that holds the function."""
    attribute: str
    """The function's name in the module, such as `Class.method`."""
    wrapper: Wrapper
    """Runs in the function's place. As in wrapt, it gets `(wrapped, instance, args, kwargs)`."""
    captures: str
    """What goes unrecorded if the seam is missing, such as "calls on the openai client"."""
    loaded_with: str | None = None
    """A public module that imports `module`. With it, a private module that was renamed is noticed, not waited for."""
    _: KW_ONLY
    since: str | None = None
    """Internal. A library version. Earlier ones lack `module` and what it does, so `doctor` does not look for it."""
    methods: Sequence[str] = ()
    """Internal. With these, `attribute` names a class. They are wrapped in it and in every subclass, later ones too."""
    plain: bool = False
    """Internal. A plain function takes the place of a much-called method, since it is quicker than wrapt's proxy."""
    missing: bool = field(default=False, init=False)
    """The library has been imported, and could not be patched."""
    _wanted: bool = field(default=False, init=False)
    _handle: Any = field(default=None, init=False)

    @property
    def library(self) -> str:
        """The package. `google` and `llama_index` are only namespaces, which many packages share."""
        return ".".join(self.module.split(".")[: 2 if self.module.startswith(("google.", "llama_index.")) else 1])

    def apply(self) -> None:
        self._wanted = True
        wrapt.register_post_import_hook(self._patch, self.loaded_with or self.module)

    def undo(self) -> None:
        self._wanted = self.missing = False  # an import hook cannot be taken back
        if self._handle is not None and not (self.methods or self.plain):  # their wrappers stay, and pass each call on
            wrapt.unwrap_object(self.module, self.attribute, self._handle)
            self._handle = None

    def exists(self) -> bool:
        """Whether the installed library has this seam. It imports the library."""
        try:
            return callable(functools.reduce(getattr, self.attribute.split("."), importlib.import_module(self.module)))
        except Exception:  # a library that cannot be imported may raise anything
            return False

    def _patch(self, module: ModuleType) -> None:
        if not self._wanted or self._handle is not None:
            return
        try:
            target = self.module if self.loaded_with else module
            if self.methods:
                self._handle = self._wrap_family(wrapt.resolve_path(target, self.attribute)[2])
            elif self.plain:
                kind, name, function = wrapt.resolve_path(target, self.attribute)
                self._handle = self._wrapped(function, name)
                setattr(kind, name, self._handle)
            else:
                self._handle = wrapt.wrap_function_wrapper(target, self.attribute, self.wrapper)
        except Exception:  # whatever is raised here would break the user's import
            self.missing = True
            warn_once(
                self,
                f"this version of {self.library} has no {self.attribute}, so {self.captures} are not recorded. "
                "See `runtape-sdk doctor`.",
            )

    def _wrap_family(self, base: Any) -> Any:
        own = vars(base).get("__init_subclass__")

        def on_subclass(kind: type, /, **options: Any) -> None:
            (own.__get__(None, kind) if own else super(base, kind).__init_subclass__)(**options)  # type: ignore[misc]
            self._wrap_methods(kind)

        base.__init_subclass__ = classmethod(on_subclass)
        for kind in (family := [base]):
            self._wrap_methods(kind)
            family += type.__subclasses__(kind)
        return base

    def _wrap_methods(self, kind: type) -> None:
        for name in self.methods:
            function = inspect.getattr_static(kind, name, None)
            if isinstance(function, FunctionType) and self.captures not in getattr(function, _WRAPPED_BY, ()):
                setattr(kind, name, self._wrapped(function, name))

    def _wrapped(self, function: Callable[..., Any], name: str) -> Any:
        """Gives a plain function, since libraries compare a subclass's method with the base's to see what it offers."""
        named: Any = functools.partial(function)
        named.__name__ = name

        def call(instance: Any, /, *args: Any, **kwargs: Any) -> Any:
            bound = MethodType(named, instance)
            return self.wrapper(bound, instance, args, kwargs) if self._wanted else bound(*args, **kwargs)

        async def call_async(instance: Any, /, *args: Any, **kwargs: Any) -> Any:
            return await call(instance, *args, **kwargs)

        wrapped = functools.wraps(function)(call_async if inspect.iscoroutinefunction(function) else call)
        setattr(wrapped, _WRAPPED_BY, (*getattr(function, _WRAPPED_BY, ()), self.captures))
        return wrapped


class PlainSeam(Seam):
    """Puts a plain function in another's place: `replace` gets the original, and gives it.

    This is for the standard library's functions that are called very often, or are pickled, as wrapt's cannot be.
    """

    def __init__(self, module: str, attribute: str, replace: Callable[[Any], Any], captures: str) -> None:
        super().__init__(module, attribute, lambda wrapped, _, args, kwargs: wrapped(*args, **kwargs), captures)
        self._replace = replace

    def _patch(self, module: ModuleType) -> None:
        if self._wanted and self._handle is None:
            holder, name, _ = wrapt.resolve_path(module, self.attribute)
            original = getattr(holder, name)
            replacement = functools.wraps(original)(self._replace(original))
            replacement.__module__ = self.module
            self._handle = holder, name, original, replacement
            setattr(holder, name, replacement)

    def undo(self) -> None:
        self._wanted = False
        if self._handle is not None:
            holder, name, original, replacement = self._handle
            if getattr(holder, name) is replacement:  # else another library's wrapper holds it, and it stays
                setattr(holder, name, original)
                self._handle = None
