"""Derives architecture facts from transformers, and checks how it loads qfs views."""
