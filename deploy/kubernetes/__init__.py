"""A job on Kubernetes: its manifests, and their life on a cluster through `kubectl`."""
