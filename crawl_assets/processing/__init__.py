"""Parsing of bodies and processing of records, in worker processes, and the cache of their rows."""
