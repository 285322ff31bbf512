"""Extracts raw records and links from pages, and converts raw records to typed records."""
