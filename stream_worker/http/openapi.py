"""Builds the OpenAPI document from the types of calls and replies."""

from importlib.metadata import version
from typing import Any

import msgspec

from riparian.schemas.decision import Decision
from riparian.schemas.systemone import Call, Problems, Reply, ServedTasks
from riparian.schemas.trying import Pastes, Tried

_FAILURES_OF_ANY_CALL = {
    401: "There is no valid API key",
    403: "It came from a page of another origin, or the key lacks a role",
    429: "The key's rate is used up. See Retry-After",
    529: "The server is overloaded or stopping. See Retry-After",
}
_FAILURES_OF_A_BODY = {
    400: "The body's chunks are damaged",
    404: "`model` names no task that the key may use",
    408: "The body came too slowly",
    413: "The body, the questions or an image is too large",
    415: "The Content-Encoding is neither zstd nor gzip",
    422: "The field at `loc` is wrong, or the task needs earlier events, which a call lacks",
    500: "The model failed on this call",
    504: "There was no answer in time",
}
_FAILURES_OF_A_POST = {
    422: "No route gives the record to the task",
    503: "Kafka failed. The event may still be decided",
    504: "There was no decision in time. The event may still be decided",
}
_ABOUT = (
    "A probability for every allowed answer. There are also two WebSockets: /v1/stream takes an event in each message "
    "and returns their decisions in order, and /v1/live shows a key's own decisions, or to an admin all."
)


def _json_response(description: str, schema: dict[str, Any]) -> dict[str, Any]:
    return {"description": description, "content": {"application/json": {"schema": schema}}}


def document(has_keys: bool) -> dict[str, Any]:
    (call, reply, tasks, problems, decision, pastes, tried), schemas = msgspec.json.schema_components(
        [Call, Reply, ServedTasks, Problems, Decision, Pastes, Tried], ref_template="#/components/schemas/{name}"
    )

    def responses(success: dict[str, Any], failures: dict[int, str]) -> dict[str, Any]:
        by_status = {"200": _json_response("Done", success)}
        for status, description in sorted(failures.items()):
            by_status[str(status)] = _json_response(description, problems)
        return by_status

    parts = {
        "type": "object",
        "required": ["request"],
        "properties": {"request": call},
        "additionalProperties": {"type": "string", "contentMediaType": "application/octet-stream"},
    }
    bodies = {
        "application/json": {"schema": call, "example": {"state": "My card has not arrived."}},
        "multipart/form-data": {"schema": parts, "encoding": {"request": {"contentType": "application/json"}}},
    }
    decide = {
        "summary": "Answer questions about a state",
        "requestBody": {"required": True, "content": bodies},
        "responses": responses(reply, _FAILURES_OF_ANY_CALL | _FAILURES_OF_A_BODY),
    }
    models = {
        "summary": "The tasks that the key may use",
        "operationId": "models",
        "responses": responses(tasks, _FAILURES_OF_ANY_CALL),
    }
    files = {kind: {"schema": {"type": "string"}} for kind in ("application/toml", "application/zip")}
    task_file = {
        "summary": "The served task with a call's questions, as a file, or as a zip with its fit. It is for admins",
        "operationId": "task",
        "requestBody": decide["requestBody"],
        "responses": responses(reply, _FAILURES_OF_ANY_CALL | _FAILURES_OF_A_BODY)
        | {"200": {"description": "Done", "content": files}},
    }
    trying = {
        "summary": "Judge pasted records in a stream of their own, of which the server keeps nothing",
        "operationId": "try",
        "requestBody": {"required": True, "content": {"application/json": {"schema": {"allOf": [call, pastes]}}}},
        "responses": responses(tried, _FAILURES_OF_ANY_CALL | _FAILURES_OF_A_BODY),
    }
    decisions = {"anyOf": [decision, {"type": "array", "items": decision}]}
    events = {
        "summary": "Add a record to the task's stream, and get its decision, or with [input] each a list of them",
        "operationId": "events",
        "parameters": [{"name": name, "in": "query", "schema": {"type": "string"}} for name in ("model", "key")],
        "requestBody": {"required": True, "content": {"application/json": {"schema": {}}, "*/*": {"schema": {}}}},
        "responses": responses(decisions, _FAILURES_OF_ANY_CALL | _FAILURES_OF_A_BODY | _FAILURES_OF_A_POST),
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "Riparian", "version": version("riparian"), "description": _ABOUT},
        "paths": {
            "/v1/systemone": {"post": decide | {"operationId": "systemone"}},
            "/v1/decide": {"post": decide | {"operationId": "decide"}},
            "/v1/events": {"post": events},
            "/v1/models": {"get": models},
            "/v1/try": {"post": trying},
            "/v1/task": {"post": task_file},
        },
        "components": {"schemas": schemas, "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}}},
        "security": [{"key": []}] if has_keys else [],
    }
