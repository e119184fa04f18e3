"""The public names. Editors read this file, and `__init__.py` imports each name on first use."""

# isort: skip_file

from lighteval_batch.compat.callback import EvaluationCallback as EvaluationCallback
from lighteval_batch.compat.parameters import (
    ParallelismManager as ParallelismManager,
    PipelineParameters as PipelineParameters,
)
from lighteval_batch.compat.pipeline import Pipeline as Pipeline
from lighteval_batch.compat.tracker import EvaluationTracker as EvaluationTracker
from lighteval_batch.config.endpoint_model import EndpointModelConfig as EndpointModelConfig
from lighteval_batch.config.engine_models import (
    SGLangModelConfig as SGLangModelConfig,
    VLLMModelConfig as VLLMModelConfig,
)
from lighteval_batch.config.generation import GenerationParameters as GenerationParameters
from lighteval_batch.config.models import TransformersModelConfig as TransformersModelConfig
from lighteval_batch.errors import (
    EvaluationError as EvaluationError,
    IncompleteError as IncompleteError,
    InputError as InputError,
)
from lighteval_batch.metrics.builtin import Metrics as Metrics
from lighteval_batch.metrics.choices import (
    AccGoldLikelihood as AccGoldLikelihood,
    LogLikelihoodAccMetric as LogLikelihoodAccMetric,
    LogProbCharNorm as LogProbCharNorm,
    LogProbPMINorm as LogProbPMINorm,
    LogProbTokenNorm as LogProbTokenNorm,
    LoglikelihoodAcc as LoglikelihoodAcc,
    MRR as MRR,
    Recall as Recall,
    TruthfulqaMCMetrics as TruthfulqaMCMetrics,
)
from lighteval_batch.metrics.code.passes_tests import (
    PassesTests as PassesTests,
    code_pass_at_1 as code_pass_at_1,
)
from lighteval_batch.metrics.corpus.classification import (
    CorpusLevelF1Score as CorpusLevelF1Score,
    MatthewsCorrCoef as MatthewsCorrCoef,
)
from lighteval_batch.metrics.corpus.perplexity import (
    CorpusLevelPerplexityMetric as CorpusLevelPerplexityMetric,
)
from lighteval_batch.metrics.corpus.preparators import (
    GenerativePreparator as GenerativePreparator,
    LoglikelihoodPreparator as LoglikelihoodPreparator,
    PerplexityPreparator as PerplexityPreparator,
    TargetPerplexityPreparator as TargetPerplexityPreparator,
)
from lighteval_batch.metrics.corpus.translation import (
    CorpusLevelTranslationMetric as CorpusLevelTranslationMetric,
    TranslationMetric as TranslationMetric,
)
from lighteval_batch.metrics.extraction.matching import (
    IndicesExtractionConfig as IndicesExtractionConfig,
    MultilingualExtractiveMatchMetric as MultilingualExtractiveMatchMetric,
)
from lighteval_batch.metrics.extraction.maths import (
    ExprExtractionConfig as ExprExtractionConfig,
    LatexExtractionConfig as LatexExtractionConfig,
)
from lighteval_batch.metrics.ifeval.accuracy import ifeval_metrics as ifeval_metrics
from lighteval_batch.metrics.judge import JudgeLLM as JudgeLLM
from lighteval_batch.metrics.metric import (
    CorpusLevelComputation as CorpusLevelComputation,
    CorpusLevelMetric as CorpusLevelMetric,
    CorpusLevelMetricGrouping as CorpusLevelMetricGrouping,
    Metric as Metric,
    MetricGrouping as MetricGrouping,
    SampleLevelComputation as SampleLevelComputation,
    SampleLevelMetric as SampleLevelMetric,
    SampleLevelMetricGrouping as SampleLevelMetricGrouping,
)
from lighteval_batch.metrics.sampling import (
    AvgAtN as AvgAtN,
    GPassAtK as GPassAtK,
    MajAtN as MajAtN,
    PassAtK as PassAtK,
)
from lighteval_batch.metrics.text.exact_match import ExactMatches as ExactMatches
from lighteval_batch.metrics.text.f1 import DropMetrics as DropMetrics, F1_score as F1_score
from lighteval_batch.metrics.text.languages import Language as Language
from lighteval_batch.metrics.text.multilingual import (
    MultilingualQuasiExactMatchMetric as MultilingualQuasiExactMatchMetric,
    MultilingualQuasiF1ScoreMetric as MultilingualQuasiF1ScoreMetric,
    get_multilingual_normalizer as get_multilingual_normalizer,
)
from lighteval_batch.metrics.text.normalizers import (
    bigbench_normalizer as bigbench_normalizer,
    drop_normalizer as drop_normalizer,
    gsm8k_normalizer as gsm8k_normalizer,
    harness_triviaqa_normalizer as harness_triviaqa_normalizer,
    helm_normalizer as helm_normalizer,
    math_normalizer as math_normalizer,
    remove_braces as remove_braces,
    remove_braces_and_strip as remove_braces_and_strip,
)
from lighteval_batch.metrics.text.rouge import ROUGE as ROUGE
from lighteval_batch.models.loaded import TransformersModel as TransformersModel
from lighteval_batch.results.loggers import (
    DetailsLogger as DetailsLogger,
    GeneralConfigLogger as GeneralConfigLogger,
    MetricsLogger as MetricsLogger,
    TaskConfigLogger as TaskConfigLogger,
    VersionsLogger as VersionsLogger,
)
from lighteval_batch.samples import (
    Doc as Doc,
    ModelResponse as ModelResponse,
    Notes as Notes,
    SamplingMethod as SamplingMethod,
)
from lighteval_batch.tasks.task_config import LightevalTaskConfig as LightevalTaskConfig
from lighteval_batch.tasks.templates.continuations import (
    get_continuation_prompt_function as get_continuation_prompt_function,
    get_copa_prompt_function as get_copa_prompt_function,
    get_translation_prompt_function as get_translation_prompt_function,
)
from lighteval_batch.tasks.templates.formulations import (
    CFFormulation as CFFormulation,
    HybridFormulation as HybridFormulation,
    MCFFormulation as MCFFormulation,
    get_metrics_for_formulation as get_metrics_for_formulation,
)
from lighteval_batch.tasks.templates.literals import (
    TRANSLATION_LITERALS as TRANSLATION_LITERALS,
    TranslationLiterals as TranslationLiterals,
)
from lighteval_batch.tasks.templates.questions import (
    get_nli_prompt_function as get_nli_prompt_function,
)
from lighteval_batch.tasks.templates.questions import (
    get_boolq_prompt_function as get_boolq_prompt_function,
    get_mcq_prompt_function as get_mcq_prompt_function,
    get_qa_prompt_function as get_qa_prompt_function,
)
