"""Resumable uploads, held against tus 1.0.0, docs/large-blobs.md and two clients."""
