"""`crawl_assets.read`: tables as pandas DataFrames."""

from datetime import date, datetime
from typing import TYPE_CHECKING

import pyarrow as pa

from crawl_assets.config.project import Project
from crawl_assets.core.errors import CrawlError
from crawl_assets.query.table_union import stream_site_or_union

if TYPE_CHECKING:
    import pandas as pd


def read(site: str, table: str, *, history: bool = False, since: date | str | None = None) -> pd.DataFrame:
    """Return a records table, `urls`, `pages`, `links` or `changes` from ./crawlbase or $CRAWLBASE.

    The site "*" gives the rows of every site, with a `site` column. With `history`, return every stored version of
    each record or page. With `since` (a datetime, date or ISO 8601 string; UTC if naive), return only the rows that
    changed at or after that time.
    """
    reader = stream_site_or_union(Project.from_environment(), site, table, history=history, since=_parse_since(since))
    return to_data_frame(reader.read_all())


def _parse_since(since: date | str | None) -> datetime | None:
    if since is None or isinstance(since, datetime):
        return since
    try:
        return datetime.fromisoformat(str(since))
    except ValueError:
        raise CrawlError(f"since={since!r} is not an ISO 8601 time, such as 2027-01-31 or 2027-01-31T18:30") from None


def to_data_frame(table: pa.Table) -> pd.DataFrame:
    import pandas as pd

    # Without these, one null would turn a column of integers into floats.
    nullable = {pa.int32(): pd.Int32Dtype(), pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()}
    frame: pd.DataFrame = table.to_pandas(types_mapper=nullable.get)
    return frame
