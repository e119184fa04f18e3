"""Engines that answer requests, and the text rules that they share."""
