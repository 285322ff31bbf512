"""`crawl test`: pages saved with their expected records and links."""
