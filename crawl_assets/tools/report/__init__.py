"""Each site's history as one HTML page. Read-only: it acquires no lease."""
