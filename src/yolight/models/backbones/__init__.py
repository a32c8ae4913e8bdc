"""Backbones, which compute multi-scale feature maps from images."""
