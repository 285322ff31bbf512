"""Requests to S3: retries of transient errors, and checksums that every S3-compatible server accepts."""

import base64
import hashlib
import time
from collections.abc import Callable
from typing import Any

import tenacity
from botocore import exceptions
from botocore.parsers import ResponseParserError

# Under half of `LEASE_SECONDS`, the least that remains of a lease when a write starts.
RETRY_SECONDS = 20.0
# A request that times out takes longer than `RETRY_SECONDS`, and is still retried.
_MIN_ATTEMPTS = 3
_TRANSIENT_STATUSES = {408, 429, 500, 502, 503, 504}
_TRANSIENT_CODES = {"BadDigest", "IncompleteBody", "InternalError", "RequestTimeout", "ServiceUnavailable", "SlowDown"}
_TRANSPORT_ERRORS = (
    exceptions.ConnectionError,
    exceptions.HTTPClientError,
    exceptions.IncompleteReadError,
    exceptions.FlexibleChecksumError,
    ResponseParserError,
)
S3_ERRORS = (exceptions.ClientError, exceptions.BotoCoreError, ResponseParserError)


class RetryPolicy:
    """Replaces botocore's retries, which end within about a second and do not cover reading a response body."""

    def __init__(self) -> None:
        self._fail_fast_until = 0.0

    def call_with_retries[Result](self, operation: Callable[[], Result]) -> Result:
        # Once the retries are exhausted, the requests that record the failure and release the lease get one attempt.
        is_failing_fast = time.monotonic() < self._fail_fast_until
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(lambda error: not is_failing_fast and _is_transient(error)),
            stop=tenacity.stop_before_delay(RETRY_SECONDS) & tenacity.stop_after_attempt(_MIN_ATTEMPTS),
            wait=tenacity.wait_random_exponential(multiplier=0.1, max=RETRY_SECONDS / 10),
            reraise=True,
        )
        try:
            result = retrying(operation)
        except S3_ERRORS as error:
            if not _is_transient(error):
                self._fail_fast_until = 0.0
            elif not is_failing_fast:
                self._fail_fast_until = time.monotonic() + RETRY_SECONDS
            raise
        self._fail_fast_until = 0.0
        return result


def get_error_code(error: BaseException) -> str | None:
    return error.response.get("Error", {}).get("Code") if isinstance(error, exceptions.ClientError) else None


def _is_transient(error: BaseException) -> bool:
    if isinstance(error, exceptions.ClientError):
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        return status in _TRANSIENT_STATUSES or get_error_code(error) in _TRANSIENT_CODES
    return isinstance(error, _TRANSPORT_ERRORS)


def enable_content_md5(client: Any) -> None:
    """Send Content-MD5 with each request body. Older servers require it, and reject botocore's CRC32 trailers."""
    client.meta.config.request_checksum_calculation = "when_required"
    for operation in ("PutObject", "UploadPart", "DeleteObjects"):
        client.meta.events.register(f"before-call.s3.{operation}", _add_content_md5, unique_id=f"md5-{operation}")


def _add_content_md5(params: dict[str, Any], **_: object) -> None:
    body = params["body"]
    content = body if isinstance(body, bytes) else body.getvalue()  # botocore wraps an object's bytes in BytesIO.
    params["headers"]["Content-MD5"] = base64.b64encode(hashlib.md5(content, usedforsecurity=False).digest()).decode()
