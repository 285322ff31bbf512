"""The schema of every stored table. Columns described as JSON hold JSON text."""

import pyarrow as pa

TIMESTAMP_TYPE = pa.timestamp("us", "UTC")


def _build_schema(*columns: tuple[str, pa.DataType, str]) -> pa.Schema:
    return pa.schema(
        [pa.field(name, data_type, metadata={"description": description}) for name, data_type, description in columns]
    )


_TEXT, _ID, _INT = pa.string(), pa.int64(), pa.int32()
_REQUEST = ("request", _TEXT, "The request's identity: its URL, then any method, body and own headers")
_URL = ("url", _TEXT, "The page's URL")
_BODY_ID = ("body_id", _ID, "The id of the fetch that stored the body")
_FETCHED_AT = ("fetched_at", TIMESTAMP_TYPE, "When the body was fetched")
_TABLE = ("table", _TEXT, "The records table")
_PROBLEM = ("problem", _TEXT, "Why the page could not be read. Such a row has no table and stands alone for its page")

SEEDS = _build_schema(
    _REQUEST,
    _URL,
    ("metadata", _TEXT, "JSON: the seed's metadata"),
    ("fingerprints", _TEXT, "JSON: digests of the settings that the run used"),
)

FETCHED_PAGES = _build_schema(
    ("id", _ID, "Rises with each attempt; it starts with the day as YYMMDD"),
    _REQUEST,
    _URL,
    ("role", _TEXT, "page, sitemap or robots"),
    ("why", _TEXT, "Why it was due"),
    ("referrer", _TEXT, "The request on whose page it was found"),
    ("depth", _INT, "Links away from a seed"),
    ("carried", _TEXT, "JSON: seed metadata and carried values"),
    ("fetched_at", TIMESTAMP_TYPE, "When the request was sent"),
    ("seconds", pa.float32(), "How long the response took"),
    ("outcome", _TEXT, "new, unchanged, redirect, gone, retry, failed, rejected, skipped, or a step to another"),
    ("status", _INT, "The HTTP status"),
    ("headers", _TEXT, "JSON: the response headers, without cookies"),
    ("error", _TEXT, "What went wrong, or why it was skipped"),
    ("location", _TEXT, "The request that a redirect leads to"),
    _BODY_ID,
    ("previous_body_id", _ID, "For a stored body, the one stored before it"),
    ("body_hash", _TEXT, "XXH3-128 of the body"),
    ("changed", pa.bool_(), "Whether its records (without rules, its text) or its followed links differ"),
    ("new_links", _INT, "Links to pages that were not known before"),
    ("file", _TEXT, "For a large download, the path of its body in the site's folder; `body` is then empty"),
    ("body", pa.large_binary(), "The decompressed body, if it differs from the last one"),
)

PARSED_DOCS = _build_schema(
    _BODY_ID,
    _URL,
    _FETCHED_AT,
    ("title", _TEXT, "The title element"),
    ("description", _TEXT, "The description meta tag"),
    ("language", _TEXT, "The declared language"),
    ("canonical", _TEXT, "The declared canonical URL"),
    ("noindex", pa.bool_(), "Whether the page asks not to be indexed"),
    ("text", pa.large_string(), "The visible text"),
    ("structured", _TEXT, "JSON: JSON-LD, microdata and OpenGraph"),
    ("broken_structured", _INT, "JSON-LD blocks that could not be read"),
)

OUTLINKS = _build_schema(
    _BODY_ID,
    ("source", _TEXT, "The URL of the linking page"),
    ("url", _TEXT, "The link's target; as written, if it is invalid"),
    ("text", _TEXT, "The anchor text"),
    ("rel", _TEXT, "The rel attribute"),
    ("refusal", _TEXT, "Why the link was not handed to the frontier: invalid, scheme, nofollow, rules or limit"),
)

EXTRACTIONS = _build_schema(
    _BODY_ID,
    _URL,
    _REQUEST,
    _FETCHED_AT,
    _TABLE,
    ("values", _TEXT, "JSON: each field's raw value"),
    ("base_url", _TEXT, "What relative URLs among the values resolve against"),
    _PROBLEM,
)

# The columns of `processed_output` that describe a record, and not its page.
RECORD_COLUMNS = ("table", "key", "record", "types", "failures", "dropped", "problem")
PROCESSED_OUTPUT = _build_schema(
    _BODY_ID,
    _URL,
    _FETCHED_AT,
    _TABLE,
    ("key", _TEXT, "The record's key; JSON for several fields. Null if the record was dropped"),
    ("record", _TEXT, "JSON: each field's typed value"),
    ("types", _TEXT, "JSON: the type of each field that a hook made"),
    ("failures", _TEXT, "JSON: the raw value of each field that could not be converted"),
    ("dropped", _TEXT, "Why the record is not published, such as an empty key or required field"),
    _PROBLEM,
)

CHANGES = _build_schema(
    ("id", _ID, "Rises with each change; it starts with the day as YYMMDD"),
    _TABLE,
    ("key", _TEXT, "The record's key"),
    _URL,
    ("change", _TEXT, "added, changed or removed"),
    ("cause", _TEXT, "site, rules or scope"),
    ("before", _TEXT, "JSON: the record as it was"),
    ("after", _TEXT, "JSON: the record as it is"),
    ("fields", pa.list_(_TEXT), "The fields that differ"),
    ("diff", _TEXT, "For a changed page, a unified diff of its text"),
    ("at", TIMESTAMP_TYPE, "When it was published"),
)

ACTIONS = _build_schema(
    ("at", TIMESTAMP_TYPE, "When a user did it"),
    ("after_fetch", _ID, "The id of the last fetch before it"),
    ("action", _TEXT, "kick, accept or clean"),
    ("argument", _TEXT, "The pattern of a kick, the findings that were accepted, or the day of a clean"),
)

URLS = _build_schema(
    _URL,
    ("state", _TEXT, "ready, delayed, buried, gone, redirected or skipped"),
    ("reason", _TEXT, "Why it is in that state"),
    ("depth", _INT, "Links away from a seed"),
    ("status", _INT, "The last HTTP status"),
    ("last_fetched", TIMESTAMP_TYPE, "The last attempt"),
    ("next_fetch", TIMESTAMP_TYPE, "When it is due"),
    ("detail", _TEXT, "The reason in full"),
    ("found_on", _TEXT, "The page that links to it by the shortest path"),
    ("redirects_to", _TEXT, "The target of its redirect"),
    ("canonical", _TEXT, "Its declared canonical URL, if that is another"),
    ("duplicate_of", _TEXT, "The first live URL with the very same body"),
    ("live", pa.bool_(), "Whether its body counts for the current tables"),
    ("role", _TEXT, "page or sitemap"),
    _REQUEST,
    _BODY_ID,
    ("score", pa.float64(), "Its PageRank from the seeds, over the known links. The mean is 1"),
    ("inlink_count", _INT, "The number of fetched pages that link or redirect to it"),
)

SHARD_LINKS = _build_schema(
    _REQUEST,
    ("has_own_values", pa.bool_(), "Whether the link adds carried values to those of its page"),
    ("is_linked", pa.bool_(), "Whether a seed leads to the linking page"),
    ("depth", _INT, "Links away from a seed"),
    ("source", _TEXT, "The request of the linking page"),
    ("carried", _TEXT, "JSON: seed metadata and carried values"),
    ("role", _TEXT, "page or sitemap"),
    ("skip_reason", _TEXT, "The sender's scope check: empty if it passed, null if the receiver makes it"),
    ("link_count", _INT, "The number of the sender's pages that link or redirect to it"),
    ("score", pa.float32(), "The PageRank that those links pass on, where a seed starts with 1"),
)

ASSET_SCHEMAS = {
    "seeds": SEEDS,
    "fetched_pages": FETCHED_PAGES,
    "parsed_docs": PARSED_DOCS,
    "outlinks": OUTLINKS,
    "extractions": EXTRACTIONS,
    "processed_output": PROCESSED_OUTPUT,
    "changes": CHANGES,
    "crawl_db": URLS,
}
