"""Clusters as real Ray processes on this machine, each under a supervisor that outlives the tasks."""
