"""Upload a submission to Kaggle through its official client."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Protocol

from blendr.errors import BlendrError, InputError

AUTHENTICATION_MESSAGE = "The Kaggle client could not sign in. Set it up until `kaggle competitions list` works."


class SubmitResponse(Protocol):
    """Kaggle's response to an upload."""

    ref: int  # the submission's reference number; 0 if the upload failed
    message: str


class KaggleClient(Protocol):
    """The part of `kaggle.api` that blendr calls."""

    def competition_submit(self, file_name: str, message: str, competition: str, *, quiet: bool) -> SubmitResponse:
        """Upload the file `file_name` to `competition`."""


def create_client() -> KaggleClient:
    """Return the authenticated client. Its own messages go to standard error."""
    with redirect_stdout(sys.stderr):
        try:
            from kaggle import api  # the import authenticates
        except ImportError as error:
            raise InputError("Uploading needs the Kaggle client. Install it: pip install 'kaggle>=2'") from error
        except (SystemExit, OSError, ValueError) as error:  # client 2.0 lets a failed authentication propagate
            raise InputError(AUTHENTICATION_MESSAGE) from error
    if not api.config_values.get(api.CONFIG_NAME_USER):
        raise InputError(AUTHENTICATION_MESSAGE)
    client: KaggleClient = api
    return client


def upload_submission(client: KaggleClient, path: Path, slug: str, message: str) -> int:
    """Upload `path` to the competition `slug`, and return Kaggle's reference number for the submission."""
    try:
        with redirect_stdout(sys.stderr):
            response = client.competition_submit(str(path), message, slug, quiet=True)
    except (OSError, ValueError) as error:  # its HTTP errors are OSErrors
        response_text = getattr(getattr(error, "response", None), "text", "")
        raise _create_upload_error(path, slug, f"{error} {response_text[:300]}") from error
    if not response.ref:  # a failed upload is a normal response without a reference number
        raise _create_upload_error(path, slug, response.message)
    return int(response.ref)


def _create_upload_error(path: Path, slug: str, reason: str) -> BlendrError:
    return BlendrError(
        f"{path} was written, but Kaggle did not accept it for {slug!r}: {reason.strip().rstrip('.')}. "
        "Check the competition's name, that you accepted its rules, and the daily submission limit."
    )
