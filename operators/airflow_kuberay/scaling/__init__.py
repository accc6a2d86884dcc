"""From what a cluster holds and wants, to a plan with reasons. No I/O and no clock."""
