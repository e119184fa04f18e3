"""The Kubernetes objects, as plain dictionaries."""

import os
import re
from typing import Any

from lighteval_batch.cache.keys import short_hash
from lighteval_batch.config.executors import KubernetesExecutorConfig
from lighteval_batch.config.manifest import Manifest, ModelEntry
from lighteval_batch.errors import InputError
from lighteval_batch.runs.work_queue import JobInput

type Object = dict[str, Any]
JOB_LABEL = "batch.kubernetes.io/job-name"
# With `-999` for a pod's index, a host name stays within 63 characters.
MAX_NAME_LENGTH = 59
_SCRATCH = "/scratch"


def config_of(manifest: Manifest) -> KubernetesExecutorConfig:
    assert isinstance(manifest.executor, KubernetesExecutorConfig)
    return manifest.executor


def object_name(label: str, identity: str, room: int = MAX_NAME_LENGTH) -> str:
    """Makes a valid name from a readable label and a hash of what identifies the object."""
    readable = re.sub(r"[^a-z0-9]+", "-", label.lower())[: room - 11].strip("-")
    return f"{readable or 'eval'}-{short_hash(identity)[:10]}"


def job_name(manifest: Manifest, model: ModelEntry, url: str) -> str:
    room = MAX_NAME_LENGTH - ((model.shards or manifest.shards) > 1000)
    return object_name(f"{manifest.name}-{model.name}", url, room)


def shards_job(
    manifest: Manifest, model: ModelEntry, run: JobInput, shards: int, turns: int = 1
) -> Object:
    """Returns the Indexed Job that runs a model's shards, for so many checkpoints in turn."""
    config, gpus = config_of(manifest.for_model(model)), manifest.gpus_of(model)
    config = config.model_copy(update={"deadline": config.deadline and config.deadline * turns})
    image = model.image or config.image
    if not image:
        raise InputError("executor.image is required on Kubernetes. `make images` builds them.")
    pod = pod_spec(
        config, image, model.python or config.python, ["work", *run.arguments, f"--shards={shards}"]
    )
    limits = pruned({config.gpu_resource: str(gpus) if gpus else None, "memory": config.memory})
    requests = pruned({"cpu": config.cpus, "memory": config.memory})
    placement = {
        "automountServiceAccountToken": False,
        "serviceAccountName": config.service_account,
        "nodeSelector": config.node_selector,
        "tolerations": config.tolerations,
        "priorityClassName": config.priority_class,
        "volumes": [
            {"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": config.shm_size}}
        ],
        "containers": [
            {
                "name": "main",
                "resources": pruned({"limits": limits, "requests": requests}),
                "volumeMounts": [{"name": "shm", "mountPath": "/dev/shm"}],
            }
        ],
    }
    spec = {
        "completionMode": "Indexed",
        "completions": shards,
        "parallelism": min(shards, config.max_running or shards),
        "backoffLimitPerIndex": config.retries,
        "podFailurePolicy": failure_policy("FailIndex", [2]),
    }
    pod = merged(merged(pod, pruned(placement)), config.pod_spec)
    job = job_object(config, job_name(manifest, model, run.url), spec, pod)
    job["metadata"]["labels"] |= pruned({"kueue.x-k8s.io/queue-name": config.queue})
    return job


def job_object(config: KubernetesExecutorConfig, name: str, spec: Object, pod: Object) -> Object:
    limits = {
        "ttlSecondsAfterFinished": config.ttl_seconds,
        "activeDeadlineSeconds": config.deadline and config.deadline * 60,
    }
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": metadata(config, name),
        "spec": spec
        | pruned(limits)
        | {"template": {"metadata": {"labels": _labels()}, "spec": pod}},
    }


def metadata(config: KubernetesExecutorConfig, name: str) -> Object:
    return pruned({"name": name, "namespace": config.namespace, "labels": _labels()})


def _labels() -> Object:
    return {"app.kubernetes.io/name": "lighteval-batch"}


def failure_policy(action: str, final_exit_codes: list[int]) -> Object:
    """Returns a policy that ignores evictions, and retries none of `final_exit_codes`."""
    return {
        "rules": [
            {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]},
            {"action": action, "onExitCodes": {"operator": "In", "values": final_exit_codes}},
        ]
    }


def pod_spec(
    config: KubernetesExecutorConfig, image: str, python: str | None, arguments: list[str]
) -> Object:
    """Returns a pod that runs one command. It passes Pod Security `restricted` as any user."""
    env = {"HOME": _SCRATCH, "TMPDIR": _SCRATCH, "USER": "evaluator"} | config.env
    container = {
        "name": "main",
        "image": image,
        "command": [_literal(python or "python3"), "-P", "-m", "lighteval_batch"],
        "args": list(map(_literal, arguments)),
        "env": [{"name": name, "value": _literal(str(value))} for name, value in env.items()],
        "envFrom": [{"secretRef": {"name": secret}} for secret in config.secrets],
        "volumeMounts": [{"name": "scratch", "mountPath": _SCRATCH}, *config.volume_mounts],
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }
    has_scratch = any(volume.get("name") == "scratch" for volume in config.volumes)
    return pruned(
        {
            "restartPolicy": "Never",
            # A Service named `vllm` would set VLLM_PORT to a URL.
            "enableServiceLinks": False,
            "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
            "imagePullSecrets": [{"name": secret} for secret in config.pull_secrets],
            "containers": [pruned(container)],
            "volumes": [
                *([] if has_scratch else [{"name": "scratch", "emptyDir": {}}]),
                *config.volumes,
            ],
        }
    )


def _literal(text: str) -> str:
    """Escapes text for Kubernetes, which expands $(NAME) and turns $$ into $."""
    return text.replace("$", "$$")


def pruned(values: Object) -> Object:
    return {key: value for key, value in values.items() if value not in (None, {}, [])}


def merged(base: Any, overlay: Any) -> Any:
    """Merges mappings by key and lists by each item's `name`, as `kubectl patch` does."""
    if isinstance(base, dict) and isinstance(overlay, dict):
        return base | {key: merged(base.get(key), value) for key, value in overlay.items()}
    if not (isinstance(base, list) and isinstance(overlay, list)):
        return overlay
    if not all(isinstance(item, dict) and "name" in item for item in base + overlay):
        return overlay
    extra = {item["name"]: item for item in overlay}
    items = [merged(item, extra.get(item["name"], {})) for item in base]
    names = {item["name"] for item in base}
    return items + [item for item in overlay if item["name"] not in names]


def owned_by_driver(job: Object) -> Object:
    """Gives a Job to the driver whose pod this is, if any, so that it is deleted with it."""
    name, uid = (
        os.environ.get("LIGHTEVAL_BATCH_DRIVER"),
        os.environ.get("LIGHTEVAL_BATCH_DRIVER_UID"),
    )
    if not (name and uid):
        return job
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": uid}
    return merged(job, {"metadata": {"ownerReferences": [owner]}})
