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
    "metrics.multilingual_languages": ["Language"],
    "metrics.multilingual": [
        "MultilingualQuasiExactMatchMetric",
        "MultilingualQuasiF1ScoreMetric",
        "get_multilingual_normalizer",
    ],
    "metrics.choices": ["LogLikelihoodAccMetric", "LogProbCharNorm"],
    "tasks.templates.formulations": [
        "CFFormulation",
        "HybridFormulation",
        "MCFFormulation",
        "get_metrics_for_formulation",
    ],
    "tasks.templates.literals": ["TRANSLATION_LITERALS", "TranslationLiterals"],
    "tasks.templates.questions": [
        "get_boolq_prompt_function",
        "get_mcq_prompt_function",
        "get_qa_prompt_function",
    ],
    "tasks.templates.continuations": [
        "get_continuation_prompt_function",
        "get_copa_prompt_function",
        "get_translation_prompt_function",
    ],
    "tasks.templates.nli": ["get_nli_prompt_function"],
    "metrics.code": ["PassesTests", "code_pass_at_1"],
    "metrics.ifeval.accuracy": ["ifeval_metrics"],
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
