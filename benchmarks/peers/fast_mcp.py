"""FastMCP in front of the API, passing each caller's token on. Arguments: the API's address, and a port."""

import sys

import httpx2
from fastmcp import FastMCP
from fastmcp.server.dependencies import get_http_request


async def pass_on_the_token(request):
    request.headers["Authorization"] = get_http_request().headers["Authorization"]


api, port = sys.argv[1:]
document = httpx2.get(f"{api}/schema/", timeout=120, trust_env=False).json()
client = httpx2.AsyncClient(base_url=api, event_hooks={"request": [pass_on_the_token]}, trust_env=False)
FastMCP.from_openapi(document, client=client).run(
    "http",
    host="127.0.0.1",
    port=int(port),
    path="/mcp/",
    stateless_http=True,
    json_response=True,
    show_banner=False,
    log_level="warning",
)
