"""The steps of a run, on any platform. Each can be repeated, and none knows Airflow."""
