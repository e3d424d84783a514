"""A refusal is the exception that ends a call with an HTTP error and a JSON body."""

import msgspec
from aiohttp import web

from riparian.schemas.systemone import Problem, Problems


class Refusal(Exception):
    """`field_path` is the path to the field that is at fault, within the body."""

    def __init__(
        self, status: int, kind: str, message: str, *field_path: str | int, headers: dict[str, str] | None = None
    ):
        super().__init__(message)
        self.status = status
        self.headers = headers
        self.problem = Problem(["body", *field_path] if status in (413, 422) else [], message, kind)

    def response(self) -> web.Response:
        return json_response(Problems([self.problem]), self.status, self.headers)


def overloaded(message: str) -> Refusal:
    return Refusal(529, "overloaded", message, headers={"Retry-After": "1"})


def json_response(value: object, status: int = 200, headers: dict[str, str] | None = None) -> web.Response:
    body = msgspec.json.encode(value)
    reason = "Overloaded" if status == 529 else None  # aiohttp has no phrase for that status.
    return web.Response(body=body, status=status, reason=reason, headers=headers, content_type="application/json")
