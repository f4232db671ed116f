"""Installs packages, and has componentize-py save a Python that has imported them. None of their code runs here."""
