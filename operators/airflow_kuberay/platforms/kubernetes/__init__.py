"""Clusters and jobs as KubeRay's custom resources."""
