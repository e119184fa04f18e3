"""LLM evaluation as a batch job. Public names are imported on first use."""

from importlib import import_module
from typing import Any

_MODULES = {
    "models.loaded": ["TransformersModel"],
    "config.endpoint_model": ["EndpointModelConfig"],
    "config.engine_models": ["SGLangModelConfig", "VLLMModelConfig"],
    "config.generation": ["GenerationParameters"],
    "config.models": ["TransformersModelConfig"],
    "compat.parameters": ["ParallelismManager", "PipelineParameters"],
    "errors": ["EvaluationError", "IncompleteError", "InputError"],
    "metrics.builtin": ["Metrics"],
    "metrics.choices": [
        "AccGoldLikelihood",
        "LogLikelihoodAccMetric",
        "LogProbCharNorm",
        "LogProbPMINorm",
        "LogProbTokenNorm",
        "LoglikelihoodAcc",
        "MRR",
        "Recall",
        "TruthfulqaMCMetrics",
    ],
    "metrics.corpus.classification": ["CorpusLevelF1Score", "MatthewsCorrCoef"],
    "metrics.code.passes_tests": ["PassesTests", "code_pass_at_1"],
    "metrics.text.exact_match": ["ExactMatches"],
    "metrics.extraction.extractive": [
        "IndicesExtractionConfig",
        "MultilingualExtractiveMatchMetric",
    ],
    "metrics.extraction.maths": ["ExprExtractionConfig", "LatexExtractionConfig"],
    "metrics.text.f1": ["DropMetrics", "F1_score"],
    "metrics.ifeval.accuracy": ["ifeval_metrics"],
    "metrics.judge": ["JudgeLLM"],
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
    "metrics.text.multilingual": [
        "MultilingualQuasiExactMatchMetric",
        "MultilingualQuasiF1ScoreMetric",
        "get_multilingual_normalizer",
    ],
    "metrics.text.languages": ["Language"],
    "metrics.text.normalizers": [
        "bigbench_normalizer",
        "drop_normalizer",
        "gsm8k_normalizer",
        "harness_triviaqa_normalizer",
        "helm_normalizer",
        "math_normalizer",
        "remove_braces",
        "remove_braces_and_strip",
    ],
    "metrics.corpus.perplexity": ["CorpusLevelPerplexityMetric"],
    "metrics.corpus.preparators": [
        "GenerativePreparator",
        "LoglikelihoodPreparator",
        "PerplexityPreparator",
        "TargetPerplexityPreparator",
    ],
    "metrics.text.rouge": ["ROUGE"],
    "metrics.sampling": ["AvgAtN", "GPassAtK", "MajAtN", "PassAtK"],
    "metrics.corpus.translation": ["CorpusLevelTranslationMetric", "TranslationMetric"],
    "compat.pipeline": ["Pipeline"],
    "samples": ["Doc", "ModelResponse", "SamplingMethod"],
    "tasks.task_config": ["LightevalTaskConfig"],
    "tasks.templates.continuations": [
        "get_continuation_prompt_function",
        "get_copa_prompt_function",
        "get_translation_prompt_function",
    ],
    "tasks.templates.formulations": [
        "CFFormulation",
        "HybridFormulation",
        "MCFFormulation",
        "get_metrics_for_formulation",
    ],
    "tasks.templates.literals": ["TRANSLATION_LITERALS", "TranslationLiterals"],
    "tasks.templates.nli": ["get_nli_prompt_function"],
    "tasks.templates.questions": [
        "get_boolq_prompt_function",
        "get_mcq_prompt_function",
        "get_qa_prompt_function",
    ],
    "results.loggers": [
        "DetailsLogger",
        "GeneralConfigLogger",
        "TaskConfigLogger",
        "VersionsLogger",
    ],
    "results.metrics_logger": ["MetricsLogger"],
    "results.tracker": ["EvaluationTracker"],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
