import json
from dataclasses import dataclass, field

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.urls import path

from kizuna_tools import Toolset
from kizuna_tools.assistant import Assistant
from kizuna_tools.assistant.testing import ScriptedModel, tool_use
from kizuna_tools.mcp import MCPView
from tests.assistant.chat import Chat, results
from tests.catalog.conftest import serve  # noqa: F401
from tests.mcp.wire import Wire
from tests.support.declared import declarations  # noqa: F401


@dataclass
class Site:
    """Serves some views, and queries them over MCP."""

    serve: object
    person: object
    assistant: Assistant = field(init=False)

    def __call__(self, *patterns, toolset=None, search=False):
        toolset = toolset or Toolset("*")
        self.assistant = Assistant(name="queries", toolset=toolset)
        mcp = MCPView.as_view(toolset=toolset, search=search)
        self.serve(*patterns, path("mcp", mcp), path("assistant/", self.assistant.urls))
        self.wire = Wire(self.person)

    def query(self, sql, source="things_list", **input):
        source = {"name": source, "input": input} if isinstance(source, str) else source
        return self.wire.call("query_data", {"tables": {"t": source}, "sql": sql})["structuredContent"][
            "body"
        ]

    def rows(self, *args, **input):
        body = self.query(*args, **input)
        assert "rows" in body, body
        return body["rows"]

    def error(self, *args, **input):
        body = self.query(*args, **input)
        assert "rows" not in body, body
        return body["detail"]

    def attach(self, content, sql, name="table.csv", sheet="", **source):
        """Attach a file in a new chat, and return what the model reads of a query over it."""
        self.chat = Chat(self.person.api)
        file = SimpleUploadedFile(name, content.encode() if isinstance(content, str) else content, "")
        self.file = self.person.api.post(
            f"{self.chat.url}attachments/", {"file": file}, format="multipart"
        ).json()
        name = f"attachment:{self.file['id']}{sheet}"
        tables = {"t": {"name": name, **source} if source else name}
        self.model = ScriptedModel(tool_use("query_data", {"tables": tables, "sql": sql}), "Done.")
        with self.model.standing_in(self.assistant):
            self.events = self.chat.say("Look", attachments=[self.file["id"]])
        return json.loads(results(self.model.requests[-1])[0]["content"])["body"]


@pytest.fixture
def site(serve, alice):  # noqa: F811
    return Site(serve, alice)
