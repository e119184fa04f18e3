"""The few calls to the Kubernetes API that the executor makes, on plain dictionaries."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pydantic
import urllib3
from kubernetes import client, config

from lighteval_batch.errors import InputError
from lighteval_batch.executors.cluster import SchedulerError
from lighteval_batch.executors.kubernetes.objects import JOB_LABEL, Object

TIMEOUT_SECONDS = 30
_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


class Api:
    """A client for one namespace, from the pod's own account or else the kubeconfig."""

    def __init__(self, namespace: str | None) -> None:
        settings = client.Configuration()
        try:
            if "KUBERNETES_SERVICE_HOST" in os.environ and "KUBECONFIG" not in os.environ:
                config.load_incluster_config(settings)
                self._namespace = namespace or _POD_NAMESPACE.read_text().strip()
            else:
                file = os.environ.get("KUBECONFIG")
                config.load_kube_config(file, client_configuration=settings)
                current = config.list_kube_config_contexts(file)[1]["context"]
                self._namespace = namespace or current.get("namespace", "default")
        except config.ConfigException as error:
            raise SchedulerError(f"There is no Kubernetes cluster to use: {error}") from error
        connection = client.ApiClient(settings)
        self._batch, self._core = client.BatchV1Api(connection), client.CoreV1Api(connection)
        self._rbac = client.RbacAuthorizationV1Api(connection)

    def create(self, body: Object) -> Object | None:
        """Creates an object and returns it, or returns None if it exists."""
        create = {
            "Job": self._batch.create_namespaced_job,
            "ConfigMap": self._core.create_namespaced_config_map,
            "ServiceAccount": self._core.create_namespaced_service_account,
            "Role": self._rbac.create_namespaced_role,
            "RoleBinding": self._rbac.create_namespaced_role_binding,
        }[body["kind"]]
        return _parsed(self._call(create, expected=409, body=body))

    def job(self, name: str) -> Object | None:
        return _parsed(self._call(self._batch.read_namespaced_job, expected=404, name=name))

    def delete_job(self, name: str) -> None:
        """Deletes a Job. It stays visible until its pods and all else that it owns are gone."""
        delete = self._batch.delete_namespaced_job
        self._call(delete, expected=404, name=name, propagation_policy="Foreground")

    def pods(self, job: str) -> list[Object]:
        """Returns a Job's pods, oldest first."""
        pods = self._items(self._core.list_namespaced_pod, label_selector=f"{JOB_LABEL}={job}")
        return sorted(pods, key=lambda pod: pod["metadata"]["creationTimestamp"])

    def warnings(self, job: str) -> list[str]:
        selector = f"involvedObject.name={job},type=Warning"
        events = self._items(self._core.list_namespaced_event, field_selector=selector)
        return [event["message"] for event in events]

    def log(self, pod: str) -> str:
        """Returns a pod's log, which is empty until its container starts."""
        read = self._core.read_namespaced_pod_log
        return (self._call(read, expected=400, name=pod, container="main") or b"").decode(
            errors="replace"
        )

    def _items(self, function: Callable[..., Any], **arguments: Any) -> list[Object]:
        return (_parsed(self._call(function, expected=404, **arguments)) or {}).get("items", [])

    def _call(self, function: Callable[..., Any], expected: int, **arguments: Any) -> bytes | None:
        """Makes a call and returns its body, or None for the error status that is `expected`."""
        try:
            return function(
                namespace=self._namespace,
                _preload_content=False,
                _request_timeout=TIMEOUT_SECONDS,
                **arguments,
            ).data
        except client.ApiException as error:
            if error.status == expected:
                return None
            raise SchedulerError(f"Kubernetes refused: {_message(error)}") from None
        except pydantic.ValidationError as error:
            problem = error.errors()[0]
            place = ".".join(map(str, problem["loc"]))
            raise InputError(f"The executor gives a bad Job: {place}: {problem['msg']}.") from None
        except urllib3.exceptions.HTTPError as error:
            raise SchedulerError(f"Kubernetes is out of reach: {error}") from error


def _parsed(content: bytes | None) -> Object | None:
    return None if content is None else json.loads(content)


def _message(error: Any) -> str:
    try:
        return json.loads(error.body)["message"]
    except (ValueError, KeyError, TypeError):
        return f"{error.status} {error.reason}"
