"""The backoff between runs that deliver to a failing endpoint."""

from crawl_assets.storage.manifest import DeliveryFailure

_INITIAL_BACKOFF_SECONDS, _MAX_BACKOFF_SECONDS = 300, 6 * 3600


def get_redelivery_time(failure: DeliveryFailure) -> float:
    exponent = min(failure.get("failure_count", 1) - 1, 20)
    return failure["at"] + min(_INITIAL_BACKOFF_SECONDS << exponent, _MAX_BACKOFF_SECONDS)


def build_delivery_failure(previous: DeliveryFailure | None, reason: str, now: float) -> DeliveryFailure:
    """`previous` is None if a batch was accepted since. A failure during its backoff does not extend the backoff."""
    if previous is None:
        return DeliveryFailure(reason=reason, at=now, failure_count=1)
    if previous["at"] <= now < get_redelivery_time(previous):
        return {**previous, "reason": reason}
    return DeliveryFailure(reason=reason, at=now, failure_count=previous.get("failure_count", 1) + 1)
