"""Parsers for response bodies: documents, links, structured data, sitemaps and robots.txt."""
