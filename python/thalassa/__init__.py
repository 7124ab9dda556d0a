"""The Python side of Thalassa: `serve`, the worker that runs models, and `testing` for them."""

TYPE_CHECKING = False  # Every worker imports this file, and must start fast.
if TYPE_CHECKING:
    from ._serve import Server, ServerError, serve

__all__ = ["Server", "ServerError", "serve"]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from . import _serve

    return getattr(_serve, name)
