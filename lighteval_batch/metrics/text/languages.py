"""Languages, by lighteval's names and three-letter codes."""

import re
from enum import StrEnum
from functools import cache

from lighteval_batch.errors import InputError, suggestion

_CODES = """
    ACEHNESE=ace AFRIKAANS=afr AKAN=aka ALBANIAN=sqi AMHARIC=amh ARABIC=ara ARMENIAN=hye
    ASSAMESE=asm ASTURIAN=ast AWADHI=awa AYACUCHO_QUECHUA=quy AZERBAIJANI=aze BALINESE=ban
    BAMBARA=bam BANJAR=bjn BASHKIR=bak BASQUE=eus BELARUSIAN=bel BEMBA=bem BENGALI=ben BHOJPURI=bho
    BIHARI=bih BOSNIAN=bos BRETON=bre BUGINESE=bug BULGARIAN=bul BURMESE=mya CATALAN=cat CEBUANO=ceb
    CENTRAL_ATLAS_TAMAZIGHT=tzm CENTRAL_AYMARA=ayr CENTRAL_KANURI=knc CENTRAL_KURDISH=ckb
    CHHATTISGARHI=hne CHINESE=zho CHOKWE=cjk CRIMEAN_TATAR=crh CROATIAN=hrv CZECH=ces DANISH=dan
    DARI=prs DIVEHI=div DUTCH=nld DYULA=dyu DZONGKHA=dzo EASTERN_PANJABI=pan EASTERN_YIDDISH=ydd
    EGYPTIAN_ARABIC=arz ENGLISH=eng ESPERANTO=epo ESTONIAN=est EWE=ewe FAROESE=fao FIJIAN=fij
    FINNISH=fin FON=fon FRENCH=fra FRIULIAN=fur GALICIAN=glg GANDA=lug GEORGIAN=kat GERMAN=deu
    GREEK=ell GUARANI=grn GUJARATI=guj HAITIAN=hti HAITIAN_CREOLE=hat HALH_MONGOLIAN=khk HAUSA=hau
    HEBREW=heb HINDI=hin HUNGARIAN=hun ICELANDIC=isl IGBO=ibo ILOCANO=ilo INDONESIAN=ind IRISH=gle
    ITALIAN=ita JAPANESE=jpn JAVANESE=jav JINGPHO=kac KABIYE=kbp KABUVERDIANU=kea KABYLE=kab
    KAMBA=kam KANNADA=kan KASHMIRI=kas KAZAKH=kaz KHMER=khm KIKONGO=kon KIKUYU=kik KIMBUNDU=kmb
    KINYARWANDA=kin KIRGHIZ=kir KOREAN=kor KURDISH=kur KYRGYZ=kir LAO=lao LATGALIAN=ltg LATIN=lat
    LATVIAN=lav LIGURIAN=lij LIMBURGISH=lim LINGALA=lin LITHUANIAN=lit LOMBARD=lmo LUBA_KASAI=lua
    LUO=luo LUXEMBOURGISH=ltz MACEDONIAN=mkd MAGAHI=mag MAITHILI=mai MALAGASY=mlg MALAY=msa
    MALAYALAM=mal MALTESE=mlt MAORI=mri MARATHI=mar MEITEI=mni MESOPOTAMIAN_ARABIC=acm
    MINANGKABAU=min MIZO=lus MODERN_STANDARD_ARABIC=arb MOROCCAN_ARABIC=ary MOSSI=mos
    NAJDI_ARABIC=ars NEPALI=nep NIGERIAN_FULFULDE=fuv NORTHERN_KURDISH=kmr NORTHERN_SOTHO=nso
    NORTHERN_UZBEK=uzn NORTH_AZERBAIJANI=azj NORTH_LEVANTINE_ARABIC=apc NORWEGIAN=nor
    NORWEGIAN_BOKMAL=nob NORWEGIAN_NYNORSK=nno NUER=nus NYANJA=nya OCCITAN=oci ODIA=ory ORIYA=ori
    PANGASINAN=pag PAPIAMENTO=pap PASHTO=pus PERSIAN=fas PLATEAU_MALAGASY=plt POLISH=pol
    PORTUGUESE=por PUNJABI=pan QUECHUA=que ROMANIAN=ron RUNDI=run RUSSIAN=rus SAMOAN=smo SANGO=sag
    SANSKRIT=san SANTALI=sat SARDINIAN=srd SCOTTISH_GAELIC=gla SERBIAN=srp SERBOCROATIAN=hbs
    SHAN=shn SHONA=sna SICILIAN=scn SILESIAN=szl SINDHI=snd SINHALA=sin SLOVAK=slk SLOVENIAN=slv
    SOMALI=som SORANI=ckb SOUTHERN_PASHTO=pbt SOUTHERN_SOTHO=sot SOUTHWESTERN_DINKA=dik
    SOUTH_AZERBAIJANI=azb SOUTH_LEVANTINE_ARABIC=ajp SPANISH=spa STANDARD_LATVIAN=lvs
    STANDARD_MALAY=zsm STANDARD_TIBETAN=bod SUNDANESE=sun SWAHILI=swa SWATI=ssw SWEDISH=swe
    TAGALOG=tgl TAJIK=tgk TAMASHEQ=taq TAMIL=tam TATAR=tat TAIZZI_ADENI_ARABIC=acq TELUGU=tel
    THAI=tha TIGRINYA=tir TOK_PISIN=tpi TOSK_ALBANIAN=als TSONGA=tso TSWANA=tsn TUMBUKA=tum
    TUNISIAN_ARABIC=aeb TURKISH=tur TURKMEN=tuk TWI=twi UDMURT=udm UKRAINIAN=ukr UMBUNDU=umb
    URDU=urd UYGHUR=uig UZBEK=uzb VENETIAN=vec VIETNAMESE=vie WAR=war WARAY=war WELSH=cym
    WESTERN_FRISIAN=fry WESTERN_PERSIAN=pes WEST_CENTRAL_OROMO=gaz WOLOF=wol XHOSA=xho YIDDISH=yid
    YORUBA=yor YUE_CHINESE=yue ZULU=zul
"""
Language = StrEnum("Language", [pair.split("=") for pair in _CODES.split()])  # type: ignore[misc]
_BY_NAME = {name.lower(): str(member) for name, member in Language.__members__.items()}


@cache
def language_code(language: str) -> str:
    """Returns `deu`, given that, `de` or `German`. A code that is no `Language` is accepted too."""
    text = str(language).lower().replace(" ", "_")
    if re.fullmatch("[a-z]{3}", text):
        return text
    if text in _BY_NAME:
        return _BY_NAME[text]
    if re.fullmatch("[a-z]{2}", text):
        import langcodes

        if langcodes.tag_is_valid(text):
            return langcodes.Language.get(text, normalize=False).to_alpha3()
    raise InputError(
        f"Unknown language {language!r}. {suggestion(text, _BY_NAME)} "
        "Any other language is named by its three-letter ISO 639-3 code."
    )


@cache
def language_tag(language: str) -> str:
    """Returns a language's shortest standard tag, such as `de`."""
    import langcodes

    return langcodes.standardize_tag(language_code(language))
