"""Stand-in arrays, which record or batch what is done to them, and the small IR that they record."""
