"""The crawl database: URL records, the link graph and the recrawl schedule."""
