"""The real DeepSeek Harness (DSH): its runtime as a host, its pruner, its model routes and its sessions."""

from compressbench.agents.dsh import Harness
from compressbench.logs.dsh_export import export_session
from compressbench.models.dsh import model
from compressbench.reducers.dsh import Compaction, Plugin, Pruner, reducer

__all__ = ["Compaction", "Harness", "Plugin", "Pruner", "export_session", "model", "reducer"]
