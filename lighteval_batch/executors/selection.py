"""Chooses the cluster of a manifest or an attempt, and imports only that one's library."""

from lighteval_batch.config.manifest import Manifest
from lighteval_batch.executors.cluster import Cluster
from lighteval_batch.executors.slurm.submissions import SLURM_FILE
from lighteval_batch.runs.attempt import Attempt


def open_cluster(manifest: Manifest) -> Cluster | None:
    """Returns the cluster that the manifest names, or None for the local executor."""
    return _cluster(manifest.executor.kind, manifest)


def cluster_of(attempt: Attempt) -> Cluster | None:
    """Returns the cluster with an attempt's jobs: under plain sbatch, Slurm for any executor."""
    kind = "slurm" if attempt.folder.exists(SLURM_FILE) else attempt.manifest.executor.kind
    return _cluster(kind, attempt.manifest)


def _cluster(kind: str, manifest: Manifest) -> Cluster | None:
    match kind:
        case "slurm":
            from lighteval_batch.executors.slurm.cluster import SlurmCluster

            return SlurmCluster(manifest)
        case "kubernetes":
            from lighteval_batch.executors.kubernetes.cluster import KubernetesCluster

            return KubernetesCluster(manifest)
    return None
