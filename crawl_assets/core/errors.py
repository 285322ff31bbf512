"""Failures that a user can act on. The CLI prints their message alone, without a traceback."""


class CrawlError(Exception):
    """Base class of the errors whose message is written for users."""


class SiteFileError(CrawlError):
    """A site file is invalid. The message has the file, the line and the likely fix."""


class SiteBusy(CrawlError):
    """Another run holds the site's lease."""


class LeaseLost(CrawlError):
    """Another run acquired the site's lease, so this run must not commit."""


class LoginFailed(CrawlError):
    """The site's `login` did not create a session."""


class CrawlbaseError(CrawlError):
    """The requested data is not in the crawlbase, or the crawlbase is inaccessible."""


class RenameInProgress(CrawlbaseError):
    """A live process is renaming the site."""


class DamagedFile(CrawlbaseError):
    """A crawlbase file is missing or corrupt."""

    def __init__(self, location: str, reason: str) -> None:
        super().__init__(f"{location} {reason}; run `crawl check --repair`")
        self.reason = reason
