"""Recipes, methods, and the one loop that trains every member."""
