"""Goldens, comparison and diagnosis: is a folder the model that it claims to be?"""
