"""Continual image classification with BNS."""
