"""The real DeepSeek Harness (DSH): its runtime as a host, its pruner, its model routes and its sessions."""

from compressbench.dsh.export import export_session
from compressbench.dsh.harness import Harness
from compressbench.dsh.plugin import Plugin
from compressbench.dsh.pruner import Pruner, reducer
from compressbench.dsh.route import model
from compressbench.dsh.sides import Compaction

__all__ = ["Compaction", "Harness", "Plugin", "Pruner", "export_session", "model", "reducer"]
