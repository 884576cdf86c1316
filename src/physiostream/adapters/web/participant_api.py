"""Define the routes that a participant's link may use, as well as the staff."""

from datetime import datetime
from typing import Literal

from fastapi import APIRouter, HTTPException, Request, Response
from msgspec import Struct

from physiostream.adapters import clock
from physiostream.adapters.live.requests import Post
from physiostream.adapters.web.auth import Participant
from physiostream.adapters.web.backend import BackendDependency
from physiostream.adapters.web.responses import content, json_response, ok_response
from physiostream.adapters.web.staff_api import SubjectId
from physiostream.monitor.events import Reject
from physiostream.monitor.ingest.decode import MAX_PAYLOAD_BYTES, parse_payload
from physiostream.monitor.samples.sample import Message, RefusedError
from physiostream.monitor.samples.signals import APPETITE_SCALES
from physiostream.monitor.times import to_datetime

router = APIRouter()

_FORM_SIGNALS = ("tap", "meal", *APPETITE_SCALES)
_STAFF_FIELDS = {"action", "seq", "boot", "uptime"}
"""Participants may not send these, which would change stored samples or another device's receipts."""
_MAX_FORM_BYTES = 2**16
_REJECTS_LISTED = 1000


class Session(Struct):
    """This says who the caller is, whether the server has a token, and the server's time."""

    participant: str | None
    """This is null for staff."""
    has_token: bool
    now: datetime


class Taken(Struct):
    """This says what the engine made of a message. The samples are committed before it is sent."""

    stored: int
    duplicates: int
    skipped: int
    refused: int
    rejects: list[Reject]
    """Only the first thousand are listed."""


@router.get("/api/session", responses=ok_response(Session))
async def get_session(request: Request, participant: Participant) -> Response:
    """Return who the caller is, and the server's time."""
    return json_response(Session(participant, request.app.state.token is not None, to_datetime(clock.now())))


@router.post(
    "/api/subjects/{subject}/samples",
    responses={
        **ok_response(Taken),
        422: {"description": "Some input was refused. The rest is stored.", **content(Taken)},
    },
    openapi_extra={"requestBody": {"required": True, **content(Message | list[Message])}},
)
async def post_samples(
    request: Request,
    subject: SubjectId,
    backend: BackendDependency,
    participant: Participant,
    standard: Literal["senml", "fhir", "omh"] | None = None,
) -> Response:
    """Store one sample or an array, as on the broker's input topic. Sending it again is harmless."""
    payload = await _body(request, _MAX_FORM_BYTES if participant else MAX_PAYLOAD_BYTES)
    if participant and not (subject == participant and standard is None and _is_form(payload)):
        raise HTTPException(403, f"this link sends only its own participant's {', '.join(_FORM_SIGNALS)}")
    done = await backend.ask(Post(subject, payload, standard or ""))
    taken = Taken(done.count, done.duplicates, done.skipped, len(done.rejects), done.rejects[:_REJECTS_LISTED])
    return json_response(taken, 422 if done.rejects else 200)


async def _body(request: Request, most: int) -> bytes:
    body = bytearray()
    async for part in request.stream():
        body += part
        if len(body) > most:
            raise HTTPException(413, f"the body is over the limit of {most} bytes; send it in parts")
    if not body:
        raise HTTPException(400, "the body is empty; send a sample, or an array of them, as JSON")
    return bytes(body)


def _is_form(payload: bytes) -> bool:
    try:
        sent = parse_payload(payload)  # as the engine will read it
    except RefusedError:
        return False
    return all(
        isinstance(record, dict) and record.get("signal") in _FORM_SIGNALS and not _STAFF_FIELDS & record.keys()
        for record in (sent if isinstance(sent, list) else [sent])
    )
