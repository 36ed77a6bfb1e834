"""Patching MLX. It has run only on MLX's CPU build for Linux."""
