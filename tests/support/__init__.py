"""What the tiers share."""
