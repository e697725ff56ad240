"""Measure what recommendations cause, and rank by it."""
