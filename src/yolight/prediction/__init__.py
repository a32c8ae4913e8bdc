"""Runs a detector on images and videos, and writes the results to an output directory."""
