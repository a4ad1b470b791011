"""Refusals, in the form that OpenAI's clients read."""

import json
from collections.abc import Mapping
from typing import Any

from starlette.responses import Response

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_LONGEST_QUOTE = 80


def to_json(value: Any) -> str:
    """All ASCII, as some clients split a stream's lines at Unicode's other line breaks."""
    return json.dumps(value, separators=(",", ":"), allow_nan=False)


def json_response(
    value: Any, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    return Response(to_json(value), status, headers, "application/json")


def shorten(words: str) -> str:
    """For a client's own words in a message."""
    return words if len(words) <= _LONGEST_QUOTE else words[:_LONGEST_QUOTE] + "..."


class Refusal(Exception):
    def __init__(
        self,
        message: str,
        parameter: str | None = None,
        code: str | None = None,
        status: int = 400,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(message)
        self.status, self._headers = status, headers
        kind = "server_error" if status >= 500 else _TYPES.get(status, "invalid_request_error")
        self.body = {"error": {"message": message, "type": kind, "param": parameter, "code": code}}

    def response(self) -> Response:
        return json_response(self.body, self.status, self._headers)


def busy(what: str) -> Refusal:
    message = f"The server is busy: {what}. Try again shortly."
    return Refusal(message, code="server_busy", status=429, headers={"Retry-After": "1"})
