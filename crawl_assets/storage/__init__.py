"""The crawlbase: schemas, files, commits and leases."""
