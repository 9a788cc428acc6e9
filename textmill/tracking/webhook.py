"""Posts events to a webhook, by the Standard Webhooks scheme. Its URL is often a credential, so it is never shown."""

import base64
import hmac
import http.client
import json
import time
import urllib.error
import urllib.request
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal, Self

from pydantic import BaseModel, Field

from textmill.evaluation.gate import Decision
from textmill.jobs.records import Result
from textmill.runtime.errors import TextmillError
from textmill.tracking.verdict import first_lines, review_link

VARIABLE = "TEXTMILL_WEBHOOK_URL"
SECRET_VARIABLE = "TEXTMILL_WEBHOOK_SECRET"
RETRY_PAUSES = (1.0, 3.0)
"""Seconds before the second attempt, and before the third."""
_TIMEOUT_SECONDS = 10
_TRY_LATER = (http.HTTPStatus.REQUEST_TIMEOUT, http.HTTPStatus.TOO_MANY_REQUESTS)


class WebhookEvent(BaseModel):
    """A verdict, a failure or a move of the champion. These fields are posted under their own names."""

    id: str
    """The same however often the event is posted."""
    at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    event: Decision | Literal["rolled_back", "failed"]
    name: str | None
    version: int | None = None
    """The version that was judged, promoted or rolled back."""
    old_version: int | None = None
    new_version: int | None = None
    """The champion before and after. Only an event that has moved it has them."""
    reason: str
    by: str | None = None
    job: str | None = None
    url: str | None = None

    def body(self, result: Result | None) -> bytes:
        """Return the JSON that is posted. `result` is that of the event's job, if it has one."""
        link = review_link(result) if result else self.url
        lines = first_lines(result) if result else self._lines()
        if link:
            lines.append(link)
        fields = self.model_dump(mode="json") | {
            # Slack and its kin show `text`, in which they would take <…> for a link or a mention.
            "text": "\n".join(lines).replace("<", "&lt;"),
            "url": link,
            "model_uri": f"models:/{self.name}/{self.new_version}" if self.new_version else None,
            "result": result.model_dump(mode="json", exclude={"format"}) if result else None,
            "failure": self.reason if self.event == "failed" else None,
        }
        return json.dumps(fields).encode()

    def _lines(self) -> list[str]:
        if self.event == "failed":
            return [f"{self.name or 'textmill'}: {self.reason}"]
        title = f"{self.event.replace('_', ' ').capitalize()}: {self.name} version {self.version}"
        if self.by:
            title += f", by {self.by}"
        lines = [title, self.reason]
        if self.event == "rolled_back":
            lines.append(f"Version {self.new_version} is the champion again.")
        return lines


class DeliveryError(TextmillError):
    """The webhook has not taken an event."""


class RefusedError(DeliveryError):
    """The webhook is up, and its answer means that it would refuse the event again."""


@dataclass(frozen=True, repr=False)
class Webhook:
    """Where events go, and the secrets that sign them. There are several while one replaces another."""

    url: str
    secrets: list[str]

    @classmethod
    def named_by(cls, variables: Mapping[str, str]) -> Self | None:
        """Return the webhook in these variables, or None if they name none."""
        url = variables.get(VARIABLE, "").strip()
        return cls(url, variables.get(SECRET_VARIABLE, "").split()) if url else None

    def post(self, event: WebhookEvent, result: Result | None = None) -> None:
        """Post an event, and try again while the webhook is down. Raise DeliveryError unless it takes it."""
        body = event.body(result)
        for pause in (*RETRY_PAUSES, None):
            request = self._request(event.id, body)
            try:
                urllib.request.build_opener(_NoRedirects).open(request, timeout=_TIMEOUT_SECONDS).close()
                return
            except urllib.error.HTTPError as error:
                cause = f"it answers with status {error.code}"
                if error.code < 500 and error.code not in _TRY_LATER:
                    raise RefusedError(cause) from None
            except (OSError, ValueError, http.client.HTTPException) as error:  # their messages may hold the URL
                cause = f"it can't be reached ({type(getattr(error, 'reason', error)).__name__})"
            if pause is None:
                raise DeliveryError(cause)
            time.sleep(pause)

    def _request(self, event_id: str, body: bytes) -> urllib.request.Request:
        timestamp = str(int(time.time()))
        headers = {"Content-Type": "application/json", "webhook-id": event_id, "webhook-timestamp": timestamp}
        if self.secrets:
            signed = f"{event_id}.{timestamp}.".encode() + body
            headers["webhook-signature"] = " ".join(_signature(secret, signed) for secret in self.secrets)
        try:
            if self.url.startswith(("http://", "https://")):
                return urllib.request.Request(self.url, body, headers)
        except ValueError:
            pass
        raise DeliveryError("that should be a URL that starts with https:// or http://")


def _signature(secret: str, content: bytes) -> str:
    encoded = secret.removeprefix("whsec_")
    try:
        key = base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
    except ValueError:
        key = b""
    if not key:
        raise DeliveryError(
            f"{SECRET_VARIABLE} should be whsec_ and then base64, as `echo whsec_$(openssl rand -base64 32)` makes it"
        )
    return "v1," + base64.b64encode(hmac.digest(key, content, "sha256")).decode()


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """Makes a redirect an error. Following it would turn the POST into a GET without the event."""

    def redirect_request(self, *arguments: object, **options: object) -> None:
        return None
