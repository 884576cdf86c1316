"""msgspec's structs as FastAPI's answers, and as schemas in its OpenAPI document."""

from typing import Any

import msgspec
from fastapi import Response

SCHEMAS: dict[str, Any] = {}
"""The named types of everything that `content` has described."""


def answer(value: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, media_type="application/json")


def content(shape: Any) -> dict[str, Any]:
    (schema,), named = msgspec.json.schema_components([shape], ref_template="#/components/schemas/{name}")
    SCHEMAS.update(named)
    return {"content": {"application/json": {"schema": schema}}}


def gives(shape: Any) -> dict[int | str, dict[str, Any]]:
    return {200: content(shape)}
