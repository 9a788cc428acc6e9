"""Tells a webhook of a verdict or a failure. Its URL is often a credential, so it comes from the environment."""

import json
import os
import urllib.request

from textmill.jobs.records import Result
from textmill.runtime.progress import warn

VARIABLE = "TEXTMILL_WEBHOOK_URL"


def notify(name: str | None, job_id: str, result: Result | None, failure: str | None) -> bool:
    """Says whether the webhook took it. Never raises."""
    url = os.environ.get(VARIABLE, "").strip()
    if not url:
        return False
    text = f"{name} version {result.model.version}: {result.decision}. {result.reason}" if result else None
    body = {
        # Slack and its kin show `text`, in which they would take <…> for a link or a mention.
        "text": (text or f"{name or 'textmill'}: {failure}").replace("<", "&lt;"),
        "event": result.decision if result else "failed",
        "name": name,
        "job": job_id,
        "result": result and result.model_dump(mode="json", exclude={"format"}),
        "failure": failure,
    }
    try:
        if not url.startswith(("http://", "https://")):
            raise ValueError
        request = urllib.request.Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})
        urllib.request.urlopen(request, timeout=10).close()
    except Exception as error:  # its message may hold the URL
        warn(f"The webhook in {VARIABLE} was not told: {getattr(error, 'code', type(error).__name__)}.")
        return False
    return True
