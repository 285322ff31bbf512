"""Outbound data: changes and tables to `deliver`, and notifications and alerts to `notify`."""
