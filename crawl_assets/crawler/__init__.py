"""The crawl loop: frontier, host queues, HTTP client, robots.txt, redirects, retries and the fetch log."""
