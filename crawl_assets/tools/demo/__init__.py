"""A small shop on loopback, for a first crawl without a network."""
