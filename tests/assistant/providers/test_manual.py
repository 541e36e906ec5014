from types import SimpleNamespace

from kizuna_tools import Toolset
from kizuna_tools.assistant import Assistant
from tests.assistant.chat import route
from tests.support.examples import example, execute


def test_the_scripted_test_passes_for_an_openai_assistant(alice, client, settings):
    helper = execute(example("providers.md", "openai:gpt"), Assistant=Assistant, Toolset=Toolset)["helper"]
    route(settings, helper)

    execute(example("providers.md", "def test_"), helper=helper)["test_the_assistant_greets"](client, alice)

    assert alice.kizuna_conversations.get().provider == "openai"


def test_each_tenant_can_have_its_own_key():
    helper = execute(example("providers.md", "def model_at"), Assistant=Assistant)["helper"]
    request = SimpleNamespace(tenant=SimpleNamespace(model_credentials=("http://127.0.0.1/v1", "sample")))

    assert (helper.get_provider(request).model, helper.model(request).client.api_key) == ("gpt-5.2", "sample")
