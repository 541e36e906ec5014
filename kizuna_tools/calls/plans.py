"""Everything that it takes to run one call, now or after a wait."""

from base64 import b64decode, b64encode
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

from django.utils.translation import gettext as _

from kizuna_tools.calls.arguments import Arguments
from kizuna_tools.calls.redaction import Secrets
from kizuna_tools.calls.sealing import SealBroken, seal, unseal
from kizuna_tools.catalog.registry import get_catalog
from kizuna_tools.catalog.tools import Tool
from kizuna_tools.models import APPROVERS_BY_RULE, ToolCall
from kizuna_tools.targets.routes import Parts
from kizuna_tools.targets.storage import dump_card, load_card
from kizuna_tools.values.caller import Caller
from kizuna_tools.values.calls import Call, Progress
from kizuna_tools.values.cards import Card
from kizuna_tools.values.context import EntryPoint, ToolContext
from kizuna_tools.values.problems import Refusal


@dataclass(frozen=True)
class Plan:
    tool: Tool
    call: Call = field(repr=False)
    arguments: Arguments = field(repr=False)
    caller: Caller
    door: EntryPoint
    thread_id: str | None = None
    depth: int = 1
    identity: str | None = None
    """The primary key of the person whom the view authenticated when the call was checked."""
    card: Card | None = field(default=None, repr=False)

    @cached_property
    def secrets(self) -> Secrets:
        return Secrets(self.tool.options.redact, self.arguments.input)

    @cached_property
    def shown_input(self) -> Any:
        return self.secrets.hide_input(self.arguments.input)

    @property
    def approvers(self) -> str:
        """Who has to approve, as a row says it."""
        approvers = self.tool.options.approvers
        return APPROVERS_BY_RULE if callable(approvers) else approvers or ""

    def context(
        self, approved_by: Any = None, report: Callable[[Progress], None] | None = None
    ) -> ToolContext:
        source, device = self.door.source, self.caller.device
        return ToolContext(source, self.call.id, self.thread_id, device, approved_by, self.depth, report)

    def sealed_for(self, record: ToolCall) -> str:
        parts = self.arguments.parts
        data = {
            "format": 1,
            "fingerprint": self.tool.fingerprint,
            "asked": self.call.input,
            "input": self.arguments.input,
            "parts": {**vars(parts), "params": dict(parts.params), "body": b64encode(parts.body).decode()},
            "caller": self.caller.to_json(),
            "depth": self.depth,
            "identity": self.identity,
            "card": self.card and dump_card(self.card),
        }
        return seal(data, purpose=f"plan:{record.pk}")

    @classmethod
    def of(cls, record: ToolCall) -> Self:
        """Raises `Refusal` if what was asked can no longer be run as it was shown."""
        try:
            data = unseal(record.sealed, purpose=f"plan:{record.pk}")
        except SealBroken:
            message = _("The site’s secret key changed while this call waited, so nothing ran. Ask again.")
            raise Refusal(409, message) from None
        if (tool := get_catalog().find(record.key)) is None:
            raise Refusal(410, _("This tool was removed while the call waited, so nothing ran."))
        parts = Parts(**{**data["parts"], "body": b64decode(data["parts"]["body"])})
        plan = cls(
            tool=tool,
            call=Call(record.call_id, record.called_as, data["asked"]),
            arguments=Arguments(input=data["input"], parts=parts),
            caller=Caller.from_json(data["caller"]),
            door=EntryPoint(record.door),
            thread_id=record.thread_id or None,
            depth=data["depth"],
            identity=data["identity"],
            card=data["card"] and load_card(data["card"]),
        )
        if tool.fingerprint != data["fingerprint"] or (record.gated and plan.approvers != record.approvers):
            raise Refusal(409, _("This tool changed while the call waited, so nothing ran. Ask again."))
        return plan
