from tests.assistant.conftest import chat, gate, helper, model  # noqa: F401
from tests.mcp.test_results import client  # noqa: F401
from tests.support.declared import declarations  # noqa: F401
