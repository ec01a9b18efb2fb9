"""The lifetime of pooled connections across threads, forks and garbage collection."""

import os
import weakref

from sqlalchemy import Engine, Pool, event
from sqlalchemy.exc import DisconnectionError
from sqlalchemy.pool import ConnectionPoolEntry

_engines: weakref.WeakSet[Engine] = weakref.WeakSet()
_inherited_pools: list[Pool] = []  # Never collected, because that would close the parent process's connections.


class ConnectionPool:
    """Manages the pool of `engine`. It is closed when it is collected, because `close` is optional for callers."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._generation = _Generation()
        event.listen(engine, "checkout", self._generation.check_connection)
        _engines.add(engine)
        weakref.finalize(self, lambda: engine.pool.dispose()).atexit = False

    def close(self) -> None:
        """Close the idle connections. One that another thread is using stays open, and is replaced at its next use.

        `Engine.dispose` would instead leak that connection, which returns to a discarded pool.
        """
        self._generation.token = object()
        self._engine.pool.dispose()


class _Generation:
    """Identifies the connections that were opened since the last `close`."""

    def __init__(self) -> None:
        self.token = object()

    def check_connection(self, _connection: object, entry: ConnectionPoolEntry, _proxy: object) -> None:
        token = self.token
        if entry.info.setdefault("generation", token) is not token:
            raise DisconnectionError  # The pool reconnects, and clears `entry.info`.


def _replace_inherited_pools() -> None:
    for engine in _engines:
        _inherited_pools.append(engine.pool)
        engine.dispose(close=False)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_replace_inherited_pools)
