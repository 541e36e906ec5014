"""Models other than Chat Completions, behind their real SDKs."""

import json

import httpx2
import pytest
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import DeltaToolCall, FunctionModel
from pydantic_ai.models.google import GoogleModel
from pydantic_ai.models.openai import OpenAIResponsesModel
from pydantic_ai.providers.google import GoogleProvider
from pydantic_ai.providers.openai import OpenAIProvider

from kizuna_tools.assistant.providers import ModelError, ReplyProgress, Usage
from kizuna_tools.assistant.testing import Failure, ScriptedChatModel, text
from tests.assistant.providers.asking import TOOL, ask, assistant, result, user


def serving(requests, events):
    """A provider's arguments, for a server that sends these events."""

    def answer(request):
        requests.append(json.loads(request.content))
        body = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
        return httpx2.Response(200, headers={"Content-Type": "text/event-stream"}, content=body)

    connections = httpx2.AsyncClient(transport=httpx2.MockTransport(answer), trust_env=False, timeout=60)
    return {"api_key": "sample", "base_url": "http://127.0.0.1", "http_client": connections}


async def call_and_answer(model, **options):
    reply = await ask({"model": model}, **options)
    stored = json.loads(json.dumps(reply.content))
    await ask({"model": model}, user("Hi"), assistant(*stored), user(result(reply.calls[0])), **options)
    return reply


async def test_gemini_gets_a_name_that_it_takes_and_its_thought_signature_back():
    call = {"functionCall": {"name": "_2fa_list", "args": {"q": 1}}, "thoughtSignature": "c2lnbmVk"}
    chunk = {
        "candidates": [{"content": {"role": "model", "parts": [call]}, "finishReason": "STOP"}],
        "usageMetadata": {"promptTokenCount": 10, "candidatesTokenCount": 2, "thoughtsTokenCount": 3},
    }
    requests, progress = [], ReplyProgress()
    model = GoogleModel("gemini-3-pro-preview", provider=GoogleProvider(**serving(requests, [chunk])))

    reply = await call_and_answer(model, tools=[{**TOOL, "name": "2fa_list"}], progress=progress)

    assert (reply.calls[0]["name"], reply.calls[0]["input"]) == ("2fa_list", {"q": 1})
    assert requests[0]["tools"][0]["functionDeclarations"][0]["name"] == "_2fa_list"
    _prompt, [called], [answered] = (content["parts"] for content in requests[1]["contents"])
    assert (called["thoughtSignature"], answered["functionResponse"]["name"]) == ("c2lnbmVk", "_2fa_list")
    assert progress.usage == Usage(20, 10)


async def test_the_responses_api_gets_its_reasoning_back():
    reasoning = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"}
    call = {
        "type": "function_call",
        "id": "fc_1",
        "call_id": "call_1",
        "name": "notes_list",
        "arguments": "{}",
    }
    response = {"id": "resp_1", "object": "response", "created_at": 1, "model": "gpt-5.2", "output": []}
    events = [
        {"type": "response.created", "response": {**response, "status": "in_progress"}},
        *(
            {"type": f"response.output_item.{step}", "output_index": index, "item": item}
            for index, item in enumerate([reasoning, call])
            for step in ("added", "done")
        ),
        {"type": "response.completed", "response": {**response, "status": "completed"}},
    ]
    requests = []

    await call_and_answer(
        OpenAIResponsesModel("gpt-5.2", provider=OpenAIProvider(**serving(requests, events)))
    )

    _prompt, thought, called, answered = requests[1]["input"]
    assert (thought["encrypted_content"], called["id"], answered["call_id"]) == ("sealed", "fc_1", "call_1")


async def test_a_model_that_is_a_function_works():
    async def stream(messages, info):
        yield {0: DeltaToolCall(info.function_tools[0].name, '{"q": 1}')}

    assert (await call_and_answer(FunctionModel(stream_function=stream))).calls[0]["input"] == {"q": 1}


async def test_a_fallback_answers_when_the_first_model_fails_and_the_last_failure_is_told():
    first = ScriptedChatModel(responder=lambda request: Failure("overloaded_error"))
    second = ScriptedChatModel("Here.", Failure("rate_limit_error"))
    arguments = {"model": FallbackModel(first.model(), second.model())}

    assert (await ask(arguments)).content == [text("Here.")]
    with pytest.raises(ModelError) as raised:
        await ask(arguments)
    assert raised.value.code == "rate-limited"


async def test_options_are_the_models_settings():
    model = ScriptedChatModel("Fine.")

    await ask({"model": model.model(), "options": {"temperature": 0.5, "openai_user": "u1"}})

    [sent] = model.requests
    assert (sent["temperature"], sent["user"], sent["max_completion_tokens"]) == (0.5, "u1", 100)
