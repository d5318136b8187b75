"""Registration of handlers and hooks, payload conversion, and plugin loading."""

from taskqueue._handlers.handler import BaseHandler, FailureHook, Handler
from taskqueue._handlers.registry import AroundHook, Registry

__all__ = ["AroundHook", "BaseHandler", "FailureHook", "Handler", "Registry"]
