"""Renders a verification report as text or as a web page."""
