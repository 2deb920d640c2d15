"""Check what the user asked for, and wire the parts together."""
