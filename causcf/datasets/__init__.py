"""Logs to try the product on: a simulated feed with known effects, and real grocery data."""
