"""Reporting a decorator that was applied on top of a registered handler.

`functools.wraps` copies the handler's instance dict to the wrapper. That dict holds a stub for each
method, which the handler itself ignores, and which raises an error when called on the wrapper.
"""

import types
from typing import TYPE_CHECKING, NoReturn

from taskqueue._model.task import build_decorator_order_error


class WrappedMethodStub:
    """Replaces a handler's method on a wrapper function, and reports the decorator order."""

    def __init__(self, handler_name: str) -> None:
        self._handler_name = handler_name

    def __call__(self, *_: object, **__: object) -> NoReturn:
        raise build_decorator_order_error(self._handler_name)


if TYPE_CHECKING:

    def unwrappable_method[F](method: F) -> F: ...

else:

    class unwrappable_method:
        """A method that an instance attribute overrides, unless that is a `WrappedMethodStub`."""

        def __init__(self, method):
            self._method, self._name = method, method.__name__

        def __get__(self, instance, owner):
            if instance is None:
                return self._method
            override = instance.__dict__.get(self._name)
            if override is None or type(override) is WrappedMethodStub:
                return types.MethodType(self._method, instance)
            return override

        def __set__(self, instance, value):
            vars(instance)[self._name] = value

        def __delete__(self, instance):
            del vars(instance)[self._name]
