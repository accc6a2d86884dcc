"""Seeded random faults over real Airflow and Kubernetes, and a check of the three guarantees from outside."""
