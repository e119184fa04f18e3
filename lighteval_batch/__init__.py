"""LLM evaluation as a batch job. Public names are imported on first use."""

from importlib import import_module
from typing import Any

_MODULES = {
    "backends.loaded": ["TransformersModel"],
    "config.pipeline_parameters": ["ParallelismManager", "PipelineParameters"],
    "metrics.judge": ["JudgeLLM"],
    "pipeline": ["Pipeline"],
    "config.endpoint_model": ["EndpointModelConfig"],
    "config.engine_models": ["SGLangModelConfig", "VLLMModelConfig"],
    "config.generation": ["GenerationParameters"],
    "config.models": ["TransformersModelConfig"],
    "errors": ["EvaluationError", "IncompleteError", "InputError"],
    "metrics.builtin": ["Metrics"],
    "metrics.metric": [
        "CorpusLevelComputation",
        "CorpusLevelMetric",
        "CorpusLevelMetricGrouping",
        "Metric",
        "MetricGrouping",
        "SampleLevelComputation",
        "SampleLevelMetric",
        "SampleLevelMetricGrouping",
    ],
    "samples": ["Doc", "ModelResponse", "SamplingMethod"],
    "tasks.task_config": ["LightevalTaskConfig"],
    "tracking.loggers": [
        "DetailsLogger",
        "GeneralConfigLogger",
        "MetricsLogger",
        "TaskConfigLogger",
        "VersionsLogger",
    ],
    "tracking.tracker": ["EvaluationTracker"],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
