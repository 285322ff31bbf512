"""`crawl learn`: induces a table's rules from one example page and a sample of the site's other pages."""
