"""Sums, products and statistics along axes."""
