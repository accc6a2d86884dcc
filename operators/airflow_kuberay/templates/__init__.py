"""Task groups and DAG factories that wire the tasks together."""
