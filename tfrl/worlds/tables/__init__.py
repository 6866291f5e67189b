"""Reads tables, for logs of decisions and for classification alike."""
