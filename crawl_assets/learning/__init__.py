"""Writes and repairs rules from stored pages."""
