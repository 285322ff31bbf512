"""`crawl learn`: gathers a site's pages, and writes the rules learned from them into its file."""
