"""A control panel for a notebook: choose, run, read the result, and open earlier ones."""

from compressbench.panel.panel import Panel

__all__ = ["Panel"]
