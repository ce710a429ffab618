"""Forensic voice comparison: a likelihood ratio that is validated under the case's conditions.

`case.py` shows the procedure.
"""
