"""Tells a webhook of a verdict or a failure. Its URL is often a credential, so it comes from the environment."""

import json
import os
import urllib.request

from textmill.jobs.records import Result
from textmill.runtime.progress import warn
from textmill.tracking.verdict import first_lines

VARIABLE = "TEXTMILL_WEBHOOK_URL"


def notify(name: str | None, job_id: str, result: Result | None, failure: str | None, link: str | None) -> bool:
    """Post a job's verdict or failure to the webhook, if one is set, and return whether it took it. Never raises."""
    url = os.environ.get(VARIABLE, "").strip()
    if not url:
        return False
    lines = first_lines(result) if result else [f"{name or 'textmill'}: {failure}"]
    if link:
        lines.append(link)
    body = {
        # Slack and its kin show `text`, in which they would take <…> for a link or a mention.
        "text": "\n".join(lines).replace("<", "&lt;"),
        "event": result.decision if result else "failed",
        "name": name,
        "job": job_id,
        "result": result.model_dump(mode="json", exclude={"format"}) if result else None,
        "failure": failure,
        "url": link,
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
