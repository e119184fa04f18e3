"""FLORES-200: translation. The table has the pairs with English; any other is made when named."""

import re

from lighteval_batch.errors import InputError
from lighteval_batch.metrics.metric import one_of
from lighteval_batch.metrics.text.multilingual import translation_metric
from lighteval_batch.tasks.task_config import LightevalTaskConfig
from lighteval_batch.tasks.templates.continuations import get_translation_prompt_function
from lighteval_batch.tasks.templates.formulations import CFFormulation

LANGUAGES = """
    ace_Latn acm_Arab acq_Arab aeb_Arab afr_Latn ajp_Arab aka_Latn als_Latn amh_Ethi apc_Arab
    arb_Arab ars_Arab ary_Arab arz_Arab asm_Beng ast_Latn awa_Deva ayr_Latn azb_Arab azj_Latn
    bak_Cyrl bam_Latn ban_Latn bel_Cyrl bem_Latn ben_Beng bho_Deva bjn_Latn bod_Tibt bos_Latn
    bug_Latn bul_Cyrl cat_Latn ceb_Latn ces_Latn cjk_Latn ckb_Arab crh_Latn cym_Latn dan_Latn
    deu_Latn dik_Latn dyu_Latn dzo_Tibt ell_Grek eng_Latn epo_Latn est_Latn eus_Latn ewe_Latn
    fao_Latn fij_Latn fin_Latn fon_Latn fra_Latn fur_Latn fuv_Latn gaz_Latn gla_Latn gle_Latn
    glg_Latn grn_Latn guj_Gujr hat_Latn hau_Latn heb_Hebr hin_Deva hne_Deva hrv_Latn hun_Latn
    hye_Armn ibo_Latn ilo_Latn ind_Latn isl_Latn ita_Latn jav_Latn jpn_Jpan kab_Latn kac_Latn
    kam_Latn kan_Knda kas_Deva kat_Geor kaz_Cyrl kbp_Latn kea_Latn khk_Cyrl khm_Khmr kik_Latn
    kin_Latn kir_Cyrl kmb_Latn kmr_Latn knc_Latn kon_Latn kor_Hang lao_Laoo lij_Latn lim_Latn
    lin_Latn lit_Latn lmo_Latn ltg_Latn ltz_Latn lua_Latn lug_Latn luo_Latn lus_Latn lvs_Latn
    mag_Deva mai_Deva mal_Mlym mar_Deva min_Latn mkd_Cyrl mlt_Latn mni_Beng mos_Latn mri_Latn
    mya_Mymr nld_Latn nno_Latn nob_Latn npi_Deva nso_Latn nus_Latn nya_Latn oci_Latn ory_Orya
    pag_Latn pan_Guru pap_Latn pbt_Arab pes_Arab plt_Latn pol_Latn por_Latn prs_Arab quy_Latn
    ron_Latn run_Latn rus_Cyrl sag_Latn san_Deva sat_Olck scn_Latn shn_Mymr sin_Sinh slk_Latn
    slv_Latn smo_Latn sna_Latn snd_Arab som_Latn sot_Latn spa_Latn srd_Latn srp_Cyrl ssw_Latn
    sun_Latn swe_Latn swh_Latn szl_Latn tam_Taml taq_Latn taq_Tfng tat_Cyrl tel_Telu tgk_Cyrl
    tgl_Latn tha_Thai tir_Ethi tpi_Latn tsn_Latn tso_Latn tuk_Latn tum_Latn tur_Latn twi_Latn
    tzm_Tfng uig_Arab ukr_Cyrl umb_Latn urd_Arab uzn_Latn vec_Latn vie_Latn war_Latn wol_Latn
    xho_Latn ydd_Hebr yor_Latn yue_Hant zho_Hans zsm_Latn zul_Latn
""".split()  # noqa: SIM905
ENGLISH = "eng_Latn"
MACROLANGUAGES = {"npi": "nep", "swh": "swa"}  # the two that lighteval's prompts name so


def flores_task(source: str, target: str) -> LightevalTaskConfig:
    """Returns the task `flores200:{source}-{target}`, for codes such as `deu_Latn`."""
    codes = [one_of("A FLORES language", side, LANGUAGES)[:3] for side in (source, target)]
    if source == target:
        raise InputError(f"A FLORES task needs two languages, not {source} twice.")
    source_code, target_code = (MACROLANGUAGES.get(code, code) for code in codes)
    columns = {"source_text": f"sentence_{source}", "target_text": f"sentence_{target}"}
    return LightevalTaskConfig(
        name=f"flores200:{source}-{target}",
        prompt_function=get_translation_prompt_function(
            source_code, target_code, columns, CFFormulation()
        ),
        hf_repo="facebook/flores",
        hf_subset=f"{source}-{target}",
        evaluation_splits=["devtest"],
        few_shots_split="dev",
        generation_size=300,
        stop_sequence=["\n"],
        metrics=[translation_metric(kind, target_code) for kind in ("chrf++", "bleu")],
        optional_metrics=[translation_metric("ter", target_code)],
        version=0,
        source="NLLB Team et al. 2022 (Meta)",
        licence="CC BY-SA 4.0",
    )


def task_named(name: str) -> LightevalTaskConfig | None:
    pair = re.fullmatch(r"flores200:(\w+)-(\w+)", name)
    return flores_task(*pair.groups()) if pair else None


TASKS_TABLE = [
    flores_task(*pair)
    for other in LANGUAGES
    if other != ENGLISH
    for pair in ((ENGLISH, other), (other, ENGLISH))
]
