"""A warning or hold reason reported by a health check."""

from dataclasses import dataclass, field
from typing import Any, Literal, Self

CheckName = Literal["row_count", "fill_rate", "conversions", "error_rate"]
_MAX_SAMPLE_URLS = 3


@dataclass
class HealthIssue:
    check: CheckName
    message: str
    is_blocking: bool = False
    urls: list[str] = field(default_factory=list)
    """The affected requests. Only a sample is displayed and stored."""
    incomplete_table: str | None = None
    """The table that lacks records because pages failed. The run publishes, but fails."""

    @property
    def is_error(self) -> bool:
        return self.is_blocking or self.incomplete_table is not None

    @property
    def label(self) -> str:
        return "HELD" if self.is_blocking else "INCOMPLETE" if self.incomplete_table else "warning"

    def __str__(self) -> str:
        return self.message + (f"; see {', '.join(self.urls[:_MAX_SAMPLE_URLS])}" if self.urls else "")

    def to_dict(self) -> dict[str, Any]:
        """Serialize as an item of `hold` in head.json."""
        return {
            "check": self.check,
            "message": self.message,
            "holds": self.is_blocking,
            "urls": self.urls[:_MAX_SAMPLE_URLS],
        }

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        return cls(stored["check"], stored["message"], stored["holds"], stored["urls"])
