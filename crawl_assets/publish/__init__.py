"""The current tables, the change journal, and the health checks that can hold them."""
