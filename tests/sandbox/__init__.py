"""A real one-node Kubernetes with the real KubeRay operator, for machines that have no Docker."""
