"""Patching PyTorch."""
