"""Where clusters run: each platform provisions, resizes and removes them, and keeps the records."""
