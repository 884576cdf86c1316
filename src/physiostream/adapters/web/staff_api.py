"""Define the routes that only the study's staff may use."""

import io
import re
from collections.abc import AsyncIterator
from functools import partial
from typing import Annotated, Literal

from fastapi import APIRouter, Body, Depends, Header, HTTPException, Path, Query, Request, Response
from fastapi.responses import StreamingResponse
from msgspec import Struct
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from pydantic import AwareDatetime, BeforeValidator

from physiostream.adapters.csv_text import write_csv
from physiostream.adapters.live.requests import EndSnooze, Respond
from physiostream.adapters.store.chunks import Kind
from physiostream.adapters.store.exports import COLUMNS
from physiostream.adapters.store.reader import Reader
from physiostream.adapters.web import alerts, charts, cohort, event_stream, people, samples_and_readings, status
from physiostream.adapters.web.auth import staff_only
from physiostream.adapters.web.backend import Backend, BackendDependency
from physiostream.adapters.web.responses import json_response, ok_response
from physiostream.monitor.alerts.transitions import COHORT
from physiostream.monitor.events import Record
from physiostream.monitor.samples.sample import SUBJECT_ID
from physiostream.monitor.times import BEGINNING, END, MINUTE, from_datetime, stamp

router = APIRouter(dependencies=[Depends(staff_only)])

_LONGEST_PAGE = 10_000
_LONGEST_SNOOZE_MINUTES = 30 * 24 * 60

SubjectId = Annotated[str, Path(pattern=f"^{SUBJECT_ID.pattern}$")]
AlertSubject = Annotated[str, Path(pattern=f"^({SUBJECT_ID.pattern}|{COHORT})$")]
OfSubject = Annotated[str | None, Query(pattern=f"^({SUBJECT_ID.pattern}|{COHORT})$", description="Only this one's.")]
Time = Annotated[
    AwareDatetime | None,
    BeforeValidator(lambda text: re.sub(r"(:[\d.]+) ", r"\1+", text)),  # in a URL, + reads as a space
    Query(description="RFC 3339 with an offset, or Unix time. It is included."),
]
Limit = Annotated[int, Query(ge=1, le=1000)]
Count = Annotated[int, Query(ge=0, le=END)]


class Page(Struct):
    """This is one page of samples or readings."""

    items: list[Record]
    next: str | None
    """This is the query string of the next page."""


class Inbox(Struct):
    """This is one page of open alerts, with how many there are on all pages."""

    alerts: list[alerts.InboxAlert]
    matching: int


async def _known(subject: SubjectId, backend: BackendDependency) -> str:
    if not await backend.read(lambda reader: people.is_known(reader, subject)):
        raise HTTPException(404, f"the store has nothing of subject {subject}")
    return subject


async def _span(start: Time = None, end: Time = None) -> tuple[int, int]:
    if start and end and start > end:
        raise HTTPException(422, "start is after end")
    return from_datetime(start) if start else BEGINNING, from_datetime(end) if end else END


Known = Annotated[str, Depends(_known)]
Span = Annotated[tuple[int, int], Depends(_span)]


@router.get("/api/status", responses=ok_response(status.Status))
async def engine_status(backend: BackendDependency) -> Response:
    """Return the engine's state, its counts of samples and rejects, and the number of unanswered alerts."""
    return json_response(await backend.read(lambda reader: status.status(reader, backend.started)))


@router.get("/metrics", response_class=Response)
async def prometheus_metrics(backend: BackendDependency) -> Response:
    """Return the metrics in Prometheus's text format."""
    return Response(await backend.read(status.metrics), media_type=CONTENT_TYPE_PLAIN_0_0_4)


@router.get("/api/subjects", responses=ok_response(cohort.Cohort))
async def list_subjects(
    request: Request,
    backend: BackendDependency,
    search: Annotated[str, Query(max_length=200, description="Part of an id or a group.")] = "",
    only: cohort.Only = "all",
    order: cohort.Order = "attention",
    offset: Count = 0,
    limit: Limit = 50,
) -> Response:
    """List the cohort, with each person's newest readings and open alerts."""
    members, page = request.app.state.members, slice(offset, offset + limit)
    return json_response(
        await backend.read(lambda reader: cohort.cohort(reader, members(reader), search, only, order, page))
    )


@router.get("/api/subjects/{subject}", responses=ok_response(cohort.Row))
async def get_subject(subject: Known, backend: BackendDependency) -> Response:
    """Return one person's signals, newest readings and open alerts."""
    return json_response(await backend.read(lambda reader: cohort.row(reader, subject)))


@router.get("/api/subjects/{subject}/charts", responses=ok_response(charts.Charts))
async def get_charts(
    subject: Known,
    backend: BackendDependency,
    span: Span,
    points: Annotated[int, Query(ge=10, le=5000)] = 1000,
    margin_minutes: Annotated[int, Query(ge=0, le=1440, description="Also give this much on either side.")] = 0,
) -> Response:
    """Return every series as columns, each thinned to about `points` rows that keep its extremes."""
    window = charts.Window(*span, points, margin_minutes * MINUTE)
    return json_response(await backend.read(lambda reader: charts.charts(reader, subject, window)))


@router.get("/api/subjects/{subject}/{kind}", responses=ok_response(Page))
async def list_samples_or_readings(
    request: Request,
    subject: Known,
    kind: Kind,
    backend: BackendDependency,
    span: Span,
    name: Annotated[list[str] | None, Query(description="Only these signals or readings.")] = None,
    limit: Annotated[int, Query(ge=1, le=_LONGEST_PAGE)] = 1000,
    style: Annotated[Literal["json", "csv"], Query(alias="format", description="CSV is not paged.")] = "json",
) -> Response:
    """List one person's samples or readings in time order."""
    read = partial(samples_and_readings.page, subject=subject, kind=kind, names=name or (), end=span[1])
    if style == "csv":
        headers = {"Content-Disposition": f'attachment; filename="{subject}-{kind}.csv"'}
        return StreamingResponse(_csv(backend, read, kind, span[0]), media_type="text/csv", headers=headers)
    records, following = await backend.read(partial(read, start=span[0], limit=limit))
    rest = following and f"?{request.url.include_query_params(start=stamp(following)).query}"
    return json_response(Page(records, rest or None))


async def _csv(
    backend: Backend, read: "partial[tuple[list[Record], int | None]]", kind: Kind, start: int | None
) -> AsyncIterator[str]:
    is_first = True
    while start is not None:
        records, start = await backend.read(partial(read, start=start, limit=_LONGEST_PAGE))
        write_csv(records, COLUMNS[kind], text := io.StringIO())
        yield text.getvalue() if is_first else text.getvalue().partition("\n")[2]
        is_first = False


@router.get("/api/alerts", responses=ok_response(list[alerts.Change]))
async def list_alert_changes(
    backend: BackendDependency,
    subject: OfSubject = None,
    after: Count = 0,
    before: Count = END,
    order: Literal["newest", "oldest"] = "newest",
    limit: Limit = 100,
) -> Response:
    """List past changes of alerts.

    For the next page, pass the last `number` as `before`, or as `after` if the oldest come first.
    """
    newest = order == "newest"
    return json_response(
        await backend.read(lambda reader: alerts.history(reader, subject, after, before, limit, newest=newest))
    )


@router.get("/api/alerts/open", responses=ok_response(Inbox))
async def list_open_alerts(
    backend: BackendDependency, subject: OfSubject = None, offset: Count = 0, limit: Limit = 100
) -> Response:
    """List the open alerts, the most urgent first."""

    def query(reader: Reader) -> Inbox:
        found = alerts.breaching(reader, subject)
        return Inbox(alerts.presented(reader, found[offset : offset + limit]), len(found))

    return json_response(await backend.read(query))


@router.post("/api/alerts/{episode}/acknowledge", status_code=204)
async def acknowledge(episode: str, backend: BackendDependency) -> None:
    """Stop an open alert's repeats and escalation. It fires again if it worsens."""
    await _respond(backend, episode, None)


@router.post("/api/alerts/{episode}/snooze", status_code=204)
async def snooze(
    episode: str,
    backend: BackendDependency,
    minutes: Annotated[int, Body(embed=True, ge=1, le=_LONGEST_SNOOZE_MINUTES)],
) -> None:
    """Keep an open alert quiet for a while, unless it worsens or a new urgent episode begins."""
    await _respond(backend, episode, minutes * MINUTE)


@router.delete("/api/subjects/{subject}/snoozes", status_code=204)
async def end_snoozes(subject: AlertSubject, backend: BackendDependency, rule: str | None = None) -> None:
    """End a subject's snoozes early, or only that of one rule. An alert that still breaches is sent again."""
    if not (await backend.ask(EndSnooze(subject, rule))).count:
        raise HTTPException(404, "there is no such snooze; it may have ended")


async def _respond(backend: Backend, episode: str, snooze_ms: int | None) -> None:
    subjects = [found.alert.subject for found in await backend.read(alerts.breaching) if found.alert.episode == episode]
    if not (subjects and (await backend.ask(Respond(subjects[0], episode=episode, snooze_ms=snooze_ms))).count):
        raise HTTPException(404, "no such alert is open; it may have resolved")


@router.get("/api/events", response_class=StreamingResponse, responses={200: {"content": {"text/event-stream": {}}}})
async def follow_events(
    backend: BackendDependency,
    subject: OfSubject = None,
    after: Annotated[
        str | None, Query(pattern=event_stream.EVENT_ID, description="An event's id, or 0 for all.")
    ] = None,
    last_event_id: Annotated[str | None, Header(pattern=event_stream.EVENT_ID)] = None,
) -> Response:
    """Stream alerts as they change and, with `subject`, that person's readings too."""
    sent = last_event_id or after
    cursor = (
        event_stream.Cursor.parse(sent)
        if sent
        else await backend.read(partial(event_stream.Cursor.at_end, subject=subject))
    )
    events = event_stream.events(backend, subject, cursor)
    return StreamingResponse(events, media_type="text/event-stream", headers={"X-Accel-Buffering": "no"})
