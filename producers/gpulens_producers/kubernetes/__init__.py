"""Asking Kubernetes about its pods and nodes."""
