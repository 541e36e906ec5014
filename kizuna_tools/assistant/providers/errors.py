"""Why a model's API refused a request, as the code of a failed turn."""

import re
from typing import Any

# These causes come with a status that suggests another, such as 429 for an account with no credit.
_CAUSES = {
    "no-credit": re.compile(
        r"billing_error|spend_limit_reached|insufficient_quota|billing_hard_limit|credit balance"
        r"|specified (workspace )?API usage limits|spending cap|credits are depleted",
        re.IGNORECASE,
    ),
    "too-long": re.compile(
        r"prompt is too long|input is too long|context[ _](limit|length|size|window)"
        r"|exceeds the maximum number of tokens",
        re.IGNORECASE,
    ),
    "misconfigured": re.compile(r"API_KEY_INVALID|organization_on_hold"),
    "refused": re.compile(r"content_filter|content_policy_violation"),
}
# An error in the middle of a stream has the status 200, and only its type says more.
_STATUS_OF_TYPE = {
    "authentication_error": 401,
    "invalid_request_error": 400,
    "not_found_error": 404,
    "overloaded_error": 529,
    "permission_error": 403,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "request_too_large": 413,
}
_CODE_OF_STATUS = {
    400: "rejected",
    401: "misconfigured",
    402: "no-credit",
    403: "misconfigured",
    404: "misconfigured",
    413: "too-long",
    422: "rejected",
    429: "rate-limited",
    503: "overloaded",
    529: "overloaded",
}


def cause_in(body: Any) -> str | None:
    return next((code for code, words in _CAUSES.items() if words.search(str(body))), None)


def code_of_response(status: int, body: Any) -> str:
    if status == 200:
        status = next((status for type, status in _STATUS_OF_TYPE.items() if type in str(body)), 500)
    return cause_in(body) or _CODE_OF_STATUS.get(status, "broken")
