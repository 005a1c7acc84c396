"""The timm adapter."""
