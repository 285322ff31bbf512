"""Proposes new rules for those that a redesign broke, from the stored bodies before and after it."""
