"""The `airflow-kuberay` command."""
