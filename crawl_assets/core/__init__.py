"""URLs, request identity, errors and digests, which every other package uses."""
