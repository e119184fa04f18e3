"""Belebele: reading comprehension with four choices, in the languages that lighteval lists."""

from lighteval_batch.tasks.task_config import LightevalTaskConfig, Row
from lighteval_batch.tasks.templates.formulations import (
    FORMULATIONS,
    PER_LENGTH,
    get_metrics_for_formulation,
)
from lighteval_batch.tasks.templates.questions import get_mcq_prompt_function

SUBSETS = """
    acm_Arab afr_Latn als_Latn amh_Ethi apc_Arab arb_Arab arb_Latn ars_Arab ary_Arab arz_Arab
    asm_Beng azj_Latn ben_Beng ben_Latn bul_Cyrl cat_Latn ceb_Latn ces_Latn ckb_Arab dan_Latn
    deu_Latn ell_Grek eng_Latn est_Latn eus_Latn fin_Latn fra_Latn guj_Gujr heb_Hebr hin_Deva
    hin_Latn hrv_Latn hun_Latn hye_Armn ind_Latn isl_Latn ita_Latn jav_Latn jpn_Jpan kan_Knda
    kat_Geor kaz_Cyrl khm_Khmr kir_Cyrl kor_Hang lao_Laoo lit_Latn lvs_Latn mal_Mlym mar_Deva
    mkd_Cyrl mlt_Latn mya_Mymr nld_Latn nob_Latn npi_Deva npi_Latn ory_Orya pan_Guru pbt_Arab
    pes_Arab plt_Latn pol_Latn por_Latn ron_Latn rus_Cyrl sin_Latn sin_Sinh slk_Latn slv_Latn
    snd_Arab som_Latn spa_Latn srp_Cyrl swe_Latn swh_Latn tam_Taml tel_Telu tgk_Cyrl tgl_Latn
    tha_Thai tur_Latn ukr_Cyrl urd_Arab urd_Latn uzn_Latn vie_Latn war_Latn yor_Latn zho_Hans
    zho_Hant zsm_Latn
"""
# A variety is prompted in the words of its macrolanguage.
MACROLANGUAGES = dict.fromkeys(["acm", "apc", "arb", "ars", "ary", "arz"], "ara") | {
    "als": "sqi", "azj": "aze", "lvs": "lav", "nob": "nor", "npi": "nep", "ory": "ori",
    "pbt": "pus", "pes": "fas", "plt": "mlg", "swh": "swa", "uzn": "uzb", "zsm": "msa",
}  # fmt: skip


def belebele_fields(row: Row) -> Row:
    return {
        "context": row["flores_passage"],
        "question": row["question"],
        "choices": [row[f"mc_answer{number}"] for number in "1234"],
        "gold_idx": int(row["correct_answer_num"]) - 1,
    }


TASKS_TABLE = [
    LightevalTaskConfig(
        name=f"belebele_{subset}_{name}",
        prompt_function=get_mcq_prompt_function(
            MACROLANGUAGES.get(subset[:3], subset[:3]), belebele_fields, formulation
        ),
        hf_repo="facebook/belebele",
        hf_subset=subset,
        hf_avail_splits=["test"],
        evaluation_splits=["test"],
        metrics=get_metrics_for_formulation(formulation, [*PER_LENGTH]),
        version=0,
        source="Bandarkar et al. 2023 (Meta)",
        licence="CC BY-SA 4.0",
    )
    for subset in SUBSETS.split()
    for name, formulation in FORMULATIONS.items()
]
