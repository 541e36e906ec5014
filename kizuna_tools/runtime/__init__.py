"""Where work runs: the event loop, the pool, and the thread that a tool's request has to itself."""

from kizuna_tools.runtime.database import database_was_away, retrying, waiting_to_connect
from kizuna_tools.runtime.loop import (
    background_loop,
    on_sync_thread,
    own_thread,
    release_request_thread,
    start,
)
from kizuna_tools.runtime.pool import (
    Share,
    isolated,
    off_loop,
    on_request_thread,
    spawn,
    submit,
)
from kizuna_tools.runtime.shutdown import (
    delaying_shutdown,
    is_stopping,
    setup,
    shutdown_started,
    watch_signals,
    work_drained,
)
from kizuna_tools.runtime.state import (
    RequestState,
    clean_context,
    database_key,
    holds_worker,
    in_transaction,
    is_pinned,
    like_a_request,
    outside_transaction,
    release_connections,
    rolled_back,
    wrap_work,
)

__all__ = [
    "RequestState",
    "Share",
    "background_loop",
    "clean_context",
    "database_key",
    "database_was_away",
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
    "retrying",
    "rolled_back",
    "setup",
    "shutdown_started",
    "spawn",
    "start",
    "submit",
    "waiting_to_connect",
    "watch_signals",
    "work_drained",
    "wrap_work",
]
