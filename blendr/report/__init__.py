"""Figures and the HTML page, from results that are already computed."""
