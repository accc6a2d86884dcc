"""What the operators and the sensor share: rendering, finding their cluster or job, and deferring."""
