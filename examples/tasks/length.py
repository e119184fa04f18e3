"""A metric that any task can name: how many words an answer has."""

from lighteval_batch import Doc, ModelResponse, SampleLevelMetric, SamplingMethod


def count_words(doc: Doc, model_response: ModelResponse) -> int:
    return len(model_response.final_text[0].split())


METRICS_TABLE = [
    SampleLevelMetric(
        metric_name="words",
        higher_is_better=False,
        category=SamplingMethod.GENERATIVE,
        sample_level_fn=count_words,
    )
]
