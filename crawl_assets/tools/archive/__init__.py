"""Export of stored bodies as files or WARC, and import from WARC."""
