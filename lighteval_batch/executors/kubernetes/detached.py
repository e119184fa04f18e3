"""The driver as a small CPU Job, for `run --detach`. It takes the custom tasks along.

The Helm chart has the same driver, and tests/executors/test_chart.py holds the two equal.
"""

import base64
import glob
import sys
from collections.abc import Iterator
from pathlib import Path

from lighteval_batch.cache.keys import short_hash
from lighteval_batch.config.manifest import Manifest
from lighteval_batch.config.parsing.text import is_url
from lighteval_batch.config.policy.secrets import shows_secret
from lighteval_batch.config.task_entries import LIGHTEVAL, LM_EVAL
from lighteval_batch.config.task_files import lm_eval_files, task_files
from lighteval_batch.errors import InputError
from lighteval_batch.executors.kubernetes import objects
from lighteval_batch.executors.kubernetes.objects import Object
from lighteval_batch.plan.placement import is_mounted, places_of
from lighteval_batch.tasks.registry import select_tasks
from lighteval_batch.tasks.task_config import LightevalTaskConfig

# A ConfigMap holds 1 MiB.
MAX_BUNDLE_BYTES = 1_000_000
DRIVER_RETRIES = 6
_RESOURCES = {"requests": {"cpu": "250m", "memory": "1Gi"}}
_DATA_SUFFIXES = ".csv", ".json", ".jsonl", ".ndjson", ".parquet", ".tsv", ".txt"
_MOUNT = "/manifest"
_RULES = [
    {"apiGroups": ["batch"], "resources": ["jobs"], "verbs": ["create", "get", "delete"]},
    {"apiGroups": [""], "resources": ["pods", "events"], "verbs": ["list"]},
]


def driver_name(manifest: Manifest) -> str:
    return objects.object_name(f"{manifest.name}-driver", f"{manifest.output_dir} {manifest.name}")


def driver_objects(manifest: Manifest) -> tuple[Object, list[Object]]:
    """Returns the driver's Job, and the ConfigMap, role and accounts that it needs."""
    config, name = objects.config_of(manifest), driver_name(manifest)
    image = config.driver_image or config.image
    if not image:
        raise InputError("--detach needs executor.driver_image or executor.image.")
    _check_reachable(manifest)
    accounts = [name]
    if config.service_account_annotations and not config.service_account:
        accounts.append(f"{name}-shards")
        executor = config.model_copy(update={"service_account": accounts[1]})
        manifest = manifest.model_copy(update={"executor": executor})
    files = _bundle(manifest)
    keys = {path: f"file-{index}" for index, path in enumerate(files)}
    items = [{"key": key, "path": path} for path, key in keys.items()]
    job_labels = {
        "LIGHTEVAL_BATCH_DRIVER": objects.JOB_LABEL,
        "LIGHTEVAL_BATCH_DRIVER_UID": "batch.kubernetes.io/controller-uid",
    }
    env = [
        {"name": key, "valueFrom": {"fieldRef": {"fieldPath": f"metadata.labels['{label}']"}}}
        for key, label in job_labels.items()
    ]
    mount = {"name": "manifest", "mountPath": _MOUNT}
    pod = objects.merged(
        objects.pod_spec(
            config,
            image,
            None if config.driver_image else config.python,
            ["run", f"{_MOUNT}/manifest.yaml"],
        ),
        {
            "serviceAccountName": name,
            "securityContext": config.pod_spec.get("securityContext", {}),
            "tolerations": config.tolerations,
            "volumes": [{"name": "manifest", "configMap": {"name": name, "items": items}}],
            "containers": [
                {"name": "main", "env": env, "resources": _RESOURCES, "volumeMounts": [mount]}
            ],
        },
    )
    # Bad input, shards that have used up their retries, and a failed gate.
    policy = objects.failure_policy("FailJob", [2, 3, 4])
    spec = {"backoffLimit": DRIVER_RETRIES, "podFailurePolicy": policy}

    def named(api: str, kind: str, **fields: object) -> Object:
        return {
            "apiVersion": api,
            "kind": kind,
            "metadata": objects.metadata(config, name),
        } | fields

    rbac = "rbac.authorization.k8s.io"
    annotations = config.service_account_annotations
    identities = [
        {"metadata": {"name": account, "annotations": annotations}} for account in accounts
    ]
    data = {keys[path]: base64.b64encode(content).decode() for path, content in files.items()}
    job = objects.job_object(config, name, spec, pod)
    job["metadata"]["annotations"] = {"lighteval-batch/inputs": short_hash(data)}
    return job, [
        named("v1", "ConfigMap", binaryData=data),
        named(f"{rbac}/v1", "Role", rules=_RULES),
        named(
            f"{rbac}/v1",
            "RoleBinding",
            roleRef={"apiGroup": rbac, "kind": "Role", "name": name},
            subjects=[{"kind": "ServiceAccount", "name": name}],
        ),
        *(objects.merged(named("v1", "ServiceAccount"), identity) for identity in identities),
    ]


def _check_reachable(manifest: Manifest) -> None:
    """Refuses a place that the driver's pod could not reach. Custom tasks travel with it."""
    for place in places_of(manifest):
        is_settled = place.is_for_shards or place.key == "custom_tasks"
        if is_settled or is_mounted(place.location, objects.config_of(manifest)):
            continue
        where = "on a volume in executor.volume_mounts."
        if place.key == "datasets_dir":
            raise InputError(f"With --detach, datasets_dir must be {where}")
        if not is_url(place.location):
            raise InputError(f"With --detach, {place.location} must be a URL, or {where}")


def _bundle(manifest: Manifest) -> dict[str, bytes]:
    """Returns the manifest and the files that travel with the driver, by path.

    Each file keeps its whole path, so that relative paths between them still hold.
    """
    config = objects.config_of(manifest)
    shipped = [path for path in manifest.custom_tasks if not is_mounted(path, config)]
    paths = {file for location in shipped for file in task_files(Path(location))}
    if any(entry.name.startswith(LM_EVAL) for entry in manifest.tasks):
        paths.update(lm_eval_files(shipped))
    if len(shipped) == len(manifest.custom_tasks):  # else only the cluster can read them all
        for data in (path for path in _needed(manifest) if not is_mounted(str(path), config)):
            paths |= set(_visible_files(data)) if data.is_dir() else {data}
    folders = {path.parent for path in paths}
    imported = (getattr(module, "__file__", None) for module in list(sys.modules.values()))
    paths |= {
        Path(file) for file in imported if isinstance(file, str) and Path(file).parent in folders
    }
    paths = {path for path in paths if not path.is_dir()}
    if missing := sorted(path for path in paths if not path.exists()):
        raise InputError(f"The data file {missing[0]} does not exist. Check the path.")
    if sum(path.stat().st_size for path in paths) > MAX_BUNDLE_BYTES:
        raise InputError(
            f"The custom tasks and their data exceed the {MAX_BUNDLE_BYTES:,} bytes that can "
            "travel with the driver. Put the data on the object store or a volume."
        )
    for path in paths:
        if shows_secret(path.read_text("latin-1"), is_data=path.suffix.lower() in _DATA_SUFFIXES):
            raise InputError(
                f"{path} seems to hold a token or a signed URL, which a ConfigMap would show. "
                "Put the file on a volume in executor.volume_mounts."
            )
    moved = [f"{_MOUNT}/files{path}" if path in shipped else path for path in manifest.custom_tasks]
    text = manifest.model_copy(update={"custom_tasks": moved}).to_yaml()
    files = {f"files{path}": path.read_bytes() for path in sorted(paths)}
    return {"manifest.yaml": text.encode()} | files


def _visible_files(folder: Path) -> Iterator[Path]:
    """Yields a folder's files, without hidden ones such as `.env` or `.git/config`."""
    return (folder / name for name in glob.iglob("**", root_dir=folder, recursive=True))


def _needed(manifest: Manifest) -> Iterator[Path]:
    """Yields the local files that the custom tasks read.

    It leaves out a catalogue's tasks, which may not be installed here.
    """
    installed = (LIGHTEVAL,) if lm_eval_files(manifest.custom_tasks) else (LIGHTEVAL, LM_EVAL)
    entries = [entry for entry in manifest.tasks if not entry.name.startswith(installed)]
    for _, task in select_tasks(entries, manifest.custom_tasks):
        if isinstance(task, LightevalTaskConfig):
            places = list(filter(None, [task.hf_repo, task.few_shots_dataset]))
            yield from filter(Path.is_absolute, map(Path, places))
        else:
            yield from task.local_files()
