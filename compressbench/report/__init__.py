"""`Report`, its file format, and opening and joining saved reports."""

from compressbench.report.history import combine, load
from compressbench.report.report import Report

__all__ = ["Report", "combine", "load"]
