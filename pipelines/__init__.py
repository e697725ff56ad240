"""All Beam code."""
