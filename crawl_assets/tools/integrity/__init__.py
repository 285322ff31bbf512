"""Verification of a site's files, and rebuilding of all data derived from its logs."""
