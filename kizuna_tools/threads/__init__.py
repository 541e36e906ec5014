"""Where work runs: the event loop, the pool, and the thread that a tool's request has to itself."""

from kizuna_tools.threads.database import database_key, is_pinned, release_connections
from kizuna_tools.threads.loop import background_loop, start
from kizuna_tools.threads.pool import (
    isolated,
    off_loop,
    on_request_thread,
    on_sync_thread,
    own_thread,
    release_request_thread,
    spawn,
    submit,
)
from kizuna_tools.threads.serving import (
    clean_context,
    holds_worker,
    in_transaction,
    like_a_request,
    outside_transaction,
    wrap_work,
)
from kizuna_tools.threads.shutdown import (
    delaying_shutdown,
    is_stopping,
    setup,
    shutdown_started,
    watch_signals,
    work_drained,
)
from kizuna_tools.threads.state import RequestState

__all__ = [
    "RequestState",
    "background_loop",
    "clean_context",
    "database_key",
    "delaying_shutdown",
    "holds_worker",
    "in_transaction",
    "is_pinned",
    "is_stopping",
    "isolated",
    "like_a_request",
    "off_loop",
    "on_request_thread",
    "on_sync_thread",
    "outside_transaction",
    "own_thread",
    "release_connections",
    "release_request_thread",
    "setup",
    "shutdown_started",
    "spawn",
    "start",
    "submit",
    "watch_signals",
    "work_drained",
    "wrap_work",
]
