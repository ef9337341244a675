"""The "cudnn" backend, and the cache that owns its handles."""
