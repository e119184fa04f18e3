"""What a manifest may not hold: secrets, and code that others could change."""
