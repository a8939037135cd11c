"""The real DeepSeek Harness (DSH): its runtime as a host, its pruner, its model routes and its sessions."""

from compressbench.dsh.compaction import Compaction, Plugin, Pruner, reducer
from compressbench.dsh.export import export_session
from compressbench.dsh.harness import Harness
from compressbench.dsh.routes import model

__all__ = ["Compaction", "Harness", "Plugin", "Pruner", "export_session", "model", "reducer"]
