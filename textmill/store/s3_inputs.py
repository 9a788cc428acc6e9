"""Copies users' data and models from S3, so that they can be read as local files."""

import fnmatch
import glob
import re
from pathlib import Path

from textmill.errors import TextmillError, UserError
from textmill.store.s3 import S3Backend


def download_input(uri: str, scratch: Path) -> str:
    """The local file, folder or glob that stands for an object, a prefix or a glob of objects."""
    bucket, _, pattern = uri.removeprefix("s3://").partition("/")
    backend = S3Backend(f"s3://{bucket}")
    listed = [key for key in backend.keys_starting(re.split(r"[*?[]", pattern)[0]) if not key.endswith("/")]
    folder = f"{pattern.rstrip('/')}/".lstrip("/")
    if pattern in listed:
        wanted, local = [pattern], scratch / pattern
    elif wanted := [key for key in listed if key.startswith(folder)]:
        local = scratch / pattern
    else:
        # This matches across slashes, so it may fetch too much. The reader applies the glob exactly.
        loose = pattern.replace("**/", "*").rstrip("/")
        wanted = [key for key in listed if fnmatch.fnmatchcase(key, loose) or fnmatch.fnmatchcase(key, f"{loose}/*")]
        local = Path(glob.escape(str(scratch)), pattern)
    if not wanted:
        raise UserError(f"There is nothing at {uri}. Check the name: it can be an object, a prefix or a glob.")
    for key in wanted:
        if key.startswith("/") or ".." in key.split("/"):
            raise UserError(f"s3://{bucket}/{key} can't be saved as a file. Rename that object.")
    # Some tools mark a folder by an empty object of its name.
    folders = {str(parent) for key in wanted for parent in Path(key).parents}
    try:
        backend.download_to({key: scratch / key for key in wanted if key not in folders})
    except FileNotFoundError as error:
        raise TextmillError(f"{error.filename} vanished while {uri} was read. Run again.") from None
    return str(local)
