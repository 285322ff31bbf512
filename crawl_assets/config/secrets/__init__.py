"""A site's variables and credentials: detection, substitution and redaction."""
