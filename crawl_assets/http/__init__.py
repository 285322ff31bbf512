"""An httpx transport on libcurl, with cookies, TLS and the address guard; and per-host throttling and locks."""
