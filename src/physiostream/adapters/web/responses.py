"""Turn msgspec's structs into FastAPI's responses, and into schemas in its OpenAPI document."""

from typing import Any

import msgspec
from fastapi import Response

SCHEMAS: dict[str, Any] = {}
"""This collects the named types of everything that `content` has described."""


def json_response(value: object, status: int = 200) -> Response:
    """Return `value` as a JSON response."""
    return Response(msgspec.json.encode(value), status, media_type="application/json")


def content(shape: Any) -> dict[str, Any]:
    """Describe a JSON body of type `shape` for the OpenAPI document."""
    (schema,), named = msgspec.json.schema_components([shape], ref_template="#/components/schemas/{name}")
    SCHEMAS.update(named)
    return {"content": {"application/json": {"schema": schema}}}


def ok_response(shape: Any) -> dict[int | str, dict[str, Any]]:
    """Describe a route's 200 response of type `shape` for the OpenAPI document."""
    return {200: content(shape)}
