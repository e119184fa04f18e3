"""Global-MMLU: MMLU's questions in 42 languages.

In lighteval's names, `all` stands for the questions of every cultural label.
"""

from collections.abc import Callable

from lighteval_batch.tasks.library.cloze import CLOZE_METRICS, cloze_prompt
from lighteval_batch.tasks.library.mmlu import SUBJECTS
from lighteval_batch.tasks.task_config import LightevalTaskConfig, Row

# Each language's code, and its subset.
LANGUAGES = """
    amh=am ara=ar ben=bn ces=cs deu=de ell=el eng=en fas=fa fra=fr hau=ha heb=he hin=hi ibo=ig
    ind=id ita=it jpn=ja kir=ky kor=ko lit=lt mlg=mg msa=ms nep=ne nld=nl nya=ny pol=pl por=pt
    ron=ro rus=ru sin=si sna=sn som=so spa=es srp=sr swa=sw swe=sv tel=te tgl=fil tur=tr ukr=uk
    vie=vi yor=yo zho=zh
"""


def global_mmlu_fields(row: Row) -> Row | None:
    """Returns a row's fields, or None if its translation lacks the question or an option."""
    question, options = row["question"], [row[f"option_{letter}"] for letter in "abcd"]
    if not all(text and text.strip() for text in (question, *options)):
        return None
    return {"question": question, "choices": options, "gold_idx": "ABCD".index(row["answer"])}


def _is_about(subject: str) -> Callable[[Row], bool]:
    return lambda row: row["subject"].lower() == subject


TASKS_TABLE = [
    LightevalTaskConfig(
        name=f"global_mmlu_all_{language}_cf:{subject}",
        prompt_function=cloze_prompt(global_mmlu_fields, language),
        hf_repo="CohereLabs/Global-MMLU",
        hf_subset=subset,
        hf_filter=_is_about(subject),
        evaluation_splits=["test"],
        few_shots_split="dev",
        metrics=CLOZE_METRICS,
        source="Singh et al. 2024",
        licence="Apache-2.0",
    )
    for language, subset in (pair.split("=") for pair in LANGUAGES.split())
    for subject in SUBJECTS.split()
]
