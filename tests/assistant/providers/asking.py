from base64 import b64encode
from io import BytesIO

from PIL import Image

from kizuna_tools.assistant.providers import ModelRequest, ReplyProgress, get_provider, text_block


def picture(width, height):
    Image.new("1", (width, height)).save(file := BytesIO(), "PNG")
    return b64encode(file.getvalue()).decode()


TOOL = {"name": "notes_list", "description": "List notes.", "input_schema": {"type": "object"}}
PNG = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": picture(1, 1)}}


def user(*parts):
    return {"role": "user", "content": [text_block(p) if isinstance(p, str) else p for p in parts]}


def assistant(*blocks):
    return {"role": "assistant", "content": list(blocks)}


def result(call, content="[]"):
    return {"type": "tool_result", "tool_use_id": call["id"], "content": content}


async def ask(arguments, *messages, tools=(TOOL,), progress=None):
    provider = get_provider(arguments.get("model"), arguments.get("client"), arguments.get("options", {}))
    request = ModelRequest(
        system=[text_block("Be brief.")],
        tools=list(tools),
        messages=list(messages) or [user("Hi")],
        max_tokens=100,
    )
    return await provider.ask(request, progress or ReplyProgress())
