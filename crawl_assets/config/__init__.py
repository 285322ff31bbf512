"""Loads and validates site files into a `Site`."""
