"""News of a call. Each signal is sent once, after the change is committed, with `record=<ToolCall>`.

An exception in a receiver is logged and changes nothing about the call.
"""

from django.dispatch import Signal

call_waiting = Signal()
call_answered = Signal()
call_ended = Signal()
