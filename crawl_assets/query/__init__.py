"""Reads published tables, with neither site files nor Dagster."""
