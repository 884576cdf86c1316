"""Make and check participants' keys.

A key names one subject and its expiry, and is signed with the token, so the server need not store it.
"""

import base64
import hmac

from physiostream.adapters.config.http import TOKEN_ADVICE, HttpSettings, web_address
from physiostream.adapters.errors import UserError
from physiostream.monitor.events import Record
from physiostream.monitor.samples.sample import checked_subject
from physiostream.monitor.times import SECOND, stamp


def participant_links(settings: HttpSettings, url: str | None, subjects: list[str], expires: int) -> list[Record]:
    """Return a link for each subject.

    The key is in the URL's fragment, which a browser sends to no server and so to no proxy's log.
    """
    token, url = settings.secret(), url or settings.url
    if token is None:
        raise UserError(f"links are signed with the token that the engine runs with; {TOKEN_ADVICE}")
    if url is None:
        raise UserError("give --url, or url under [http]: the address at which participants reach the dashboard")
    try:
        keys = {subject: participant_key(token, checked_subject(subject), expires) for subject in subjects}
        url = web_address(url)
    except ValueError as error:
        raise UserError(str(error)) from None
    until = stamp(expires - expires % SECOND)
    return [{"subject": subject, "expires": until, "link": f"{url}/#/forms?key={key}"} for subject, key in keys.items()]


def participant_key(token: str, subject: str, expires: int) -> str:
    """Return a signed key for `subject` that works until `expires`, in Unix milliseconds."""
    claim = f"{subject}.{expires // SECOND}"
    signature = hmac.digest(token.encode(), f"participant/{claim}".encode(), "sha256")[:18]
    return f"{claim}.{base64.urlsafe_b64encode(signature).decode()}"


def key_holder(token: str, key: str, now: int) -> str | None:
    """Return the subject of a key that is genuine and has not expired, or else None."""
    try:
        subject, seconds, _ = key.split(".")
        expires = int(seconds) * SECOND
    except ValueError:
        return None
    is_genuine = hmac.compare_digest(key.encode(), participant_key(token, subject, expires).encode())
    return subject if is_genuine and now < expires else None
