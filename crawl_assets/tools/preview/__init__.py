"""`crawl try`: a preview of a site's rules on one page. Nothing is stored."""
