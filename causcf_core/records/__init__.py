"""The prepared data set: its manifest, its sessions and their bytes on disk."""
