# The words and punctuation of prompts. Changing one changes scores.

# The words that lighteval 0.13 uses, which its contributors chose. Punctuation defaults to English's.
lighteval:
  ara: {question_word: "سؤال", answer: "إجابة", confirmation_word: "صحيح", yes: "نعم", no: "لا",
    also: "كذلك", cause_word: "لأن", effect_word: "لذلك", or_word: "أو", and_word: "و",
    true: "صحيح", false: "خاطئ", neither: "لا هذا ولا ذاك", comma: "،", question_mark: "؟",
    indices: ["أ", "ب", "ج", "د", "هـ", "و", "ز", "ح"]}
  bak: {question_word: "һорау", answer: "яуап", confirmation_word: "шулаймы", yes: "эйе", no: "яҡ",
    also: "шулай уҡ", cause_word: "сөнки", effect_word: "шуға", or_word: "йәки", true: "дөрөҫ",
    false: "ялған", neither: "башҡа", indices: ["А", "Б", "В", "Г", "Д", "Е"]}
  bel: {question_word: "пытанне", answer: "адказ", confirmation_word: "ці не так", yes: "так",
    no: "не", also: "апроч таго", cause_word: "бо", effect_word: "таму", or_word: "ці",
    true: "праўда", false: "няпраўда", neither: "ні тое, ні тое",
    indices: ["А", "Б", "В", "Г", "Д", "Е"]}
  ben: {question_word: "প্রশ্ন", answer: "উত্তর", confirmation_word: "তাই না", yes: "হ্যাঁ",
    no: "না", also: "সাথে", cause_word: "কারণ", effect_word: "অতএব", or_word: "বা", and_word: "এবং",
    true: "সত্য", false: "মিথ্যা", neither: "ন তাই, ন তাই না", full_stop: "।",
    indices: ["ক", "খ", "গ", "ঘ", "ঙ", "চ"]}
  bul: {question_word: "въпрос", answer: "отговор", confirmation_word: "вярно", yes: "да", no: "не",
    also: "също", cause_word: "защото", effect_word: "следователно", or_word: "или", true: "истина",
    false: "лъжа", neither: "нито едното нито другото", indices: ["А", "Б", "В", "Г", "Д", "Е"]}
  cat: {question_word: "pregunta", answer: "resposta", confirmation_word: "cert", yes: "sí",
    no: "no", also: "també", cause_word: "perquè", effect_word: "per tant", or_word: "o",
    true: "veritable", false: "fals", neither: "cap"}
  ceb: {question_word: "pangutana", answer: "tubag", confirmation_word: "husto", yes: "oo",
    no: "dili", also: "ug unya", cause_word: "tungod kay", effect_word: "busa", or_word: "o",
    and_word: "ug", true: "tinuod", false: "dili tinuod", neither: "wala"}
  ces: {question_word: "otázka", answer: "odpověď", confirmation_word: "že ano", yes: "ano",
    no: "ne", also: "navíc", cause_word: "protože", effect_word: "a tedy", or_word: "nebo",
    true: "pravda", false: "nepravda", neither: "ani jedno"}
  dan: {question_word: "spørgsmål", answer: "svar", confirmation_word: "ikke", yes: "ja", no: "nej",
    also: "også", cause_word: "fordi", effect_word: "derfor", or_word: "eller", true: "sandt",
    false: "falsk", neither: "ingen af delene"}
  deu: {question_word: "frage", answer: "antwort", confirmation_word: "richtig", yes: "ja",
    no: "nein", also: "auch", cause_word: "weil", effect_word: "deshalb", or_word: "oder",
    true: "wahr", false: "falsch", neither: "weder noch"}
  ell: {question_word: "ερώτηση", answer: "απάντηση", confirmation_word: "σωστά", yes: "ναι",
    no: "όχι", also: "επίσης", cause_word: "επειδή", effect_word: "άρα", or_word: "ή",
    true: "σωστό", false: "λάθος", neither: "καμία απάντηση", question_mark: ";", semicolon: "·"}
  eng: {question_word: "question", answer: "answer", confirmation_word: "right", yes: "yes",
    no: "no", also: "also", cause_word: "because", effect_word: "therefore", or_word: "or",
    and_word: "and", true: "true", false: "false", neither: "neither"}
  est: {question_word: "küsimus", answer: "vastus", confirmation_word: "eks", yes: "jah", no: "ei",
    also: "samuti", cause_word: "sest", effect_word: "seega", or_word: "või", true: "õige",
    false: "vale", neither: "mitte kumbki"}
  eus: {question_word: "galdera", answer: "erantzuna", confirmation_word: "ezta", yes: "bai",
    no: "ez", also: "halaber", cause_word: "izan ere", effect_word: "beraz", or_word: "ala",
    true: "egia", false: "faltsua", neither: "bat ere ez"}
  fin: {question_word: "kysymys", answer: "vastaus", confirmation_word: "eikö niin", yes: "kyllä",
    no: "ei", also: "myös", cause_word: "koska", effect_word: "siksi", or_word: "tai",
    true: "totta", false: "tarua", neither: "ei kumpikaan"}
  fra: {question_word: "question", answer: "réponse", confirmation_word: "n'est-ce pas", yes: "oui",
    no: "non", also: "de plus", cause_word: "parce que", effect_word: "donc", or_word: "ou",
    and_word: "et", true: "vrai", false: "faux", neither: "aucun des deux"}
  glg: {question_word: "pregunta", answer: "resposta", confirmation_word: "certo", yes: "si",
    no: "non", also: "tamén", cause_word: "porque", effect_word: "polo tanto", or_word: "ou",
    true: "verdadeiro", false: "falso", neither: "ningún"}
  guj: {question_word: "પ્રશ્ન", answer: "જવાબ", confirmation_word: "ખરું ને", yes: "હા", no: "ના",
    also: "અને", cause_word: "કારણ કે", effect_word: "તેથી", or_word: "અથવા", and_word: "અને",
    true: "સાચું", false: "ખોટું", neither: "ન તો આ, ન તે", full_stop: "।",
    indices: ["અ", "આ", "ઇ", "ઈ", "ઉ", "ઊ"]}
  hin: {question_word: "सवाल", answer: "उत्तर", confirmation_word: "है ना", yes: "हाँ", no: "नहीं",
    also: "साथ ही", cause_word: "क्योंकि", effect_word: "इसलिए", or_word: "या", and_word: "और",
    true: "सत्य", false: "असत्य", neither: "न तो यह, न वह", full_stop: "।",
    indices: ["क", "ख", "ग", "घ", "ङ", "च"]}
  hrv: {question_word: "pitanje", answer: "odgovor", confirmation_word: "zar ne", yes: "da",
    no: "ne", also: "također", cause_word: "jer", effect_word: "dakle", or_word: "ili",
    true: "točno", false: "netočno", neither: "ništa od navedenog"}
  hti: {cause_word: "poukisa", effect_word: "donk sa"}
  hun: {question_word: "kérdés", answer: "válasz", confirmation_word: "ugye", yes: "igen",
    no: "nem", also: "is", cause_word: "mert", effect_word: "ezért", or_word: "vagy", true: "igaz",
    false: "hamis", neither: "egyik sem"}
  ind: {question_word: "pertanyaan", answer: "jawaban", confirmation_word: "kan", yes: "ya",
    no: "tidak", also: "juga", cause_word: "karena", effect_word: "maka", or_word: "atau",
    true: "benar", false: "salah", neither: "tidak satu pun"}
  isl: {question_word: "spurning", answer: "svar", confirmation_word: "ekki satt", yes: "já",
    no: "nei", also: "líka", cause_word: "af því að", effect_word: "þess vegna", or_word: "eða",
    true: "satt", false: "ósatt", neither: "hvorugt"}
  ita: {question_word: "domanda", answer: "risposta", confirmation_word: "vero", yes: "sì",
    no: "no", also: "inoltre", cause_word: "perchè", effect_word: "quindi", or_word: "o",
    true: "vero", false: "falso", neither: "nessuno dei due"}
  jpn: {question_word: "質問", answer: "回答", confirmation_word: "でしょうか", yes: "はい", no: "いいえ",
    also: "また", cause_word: "なので", effect_word: "なぜなら", or_word: "または", true: "正解", false: "不正解",
    neither: "どちらでもない", full_stop: "。", comma: "、", question_mark: "？", exclamation_mark: "！",
    word_space: "", sentence_space: "", colon: "：", semicolon: "；"}
  kor: {confirmation_word: "맞죠", yes: "예", no: "아니오"}
  mkd: {question_word: "прашање", answer: "одговор", confirmation_word: "зарем не", yes: "да",
    no: "не", also: "исто така", cause_word: "бидејќи", effect_word: "затоа", or_word: "или",
    true: "точно", false: "не точно", neither: "ништо од наведеното"}
  nld: {question_word: "vraag", answer: "antwoord", confirmation_word: "toch", yes: "ja", no: "nee",
    also: "ook", cause_word: "want", effect_word: "dus", or_word: "of", true: "waar",
    false: "onwaar", neither: "geen van beide"}
  nor: {question_word: "spørsmål", answer: "svar", confirmation_word: "ikke sant", yes: "ja",
    no: "nei", also: "i tillegg", cause_word: "fordi", effect_word: "derfor", or_word: "eller",
    true: "sant", false: "usant", neither: "ingen av delene"}
  pan: {question_word: "ਸਵਾਲ", answer: "ਜਵਾਬ", confirmation_word: "ਹਾਂ ਨਾ", yes: "ਹਾਂ", no: "ਨਹੀਂ",
    also: "ਨਾਲ ਹੀ", cause_word: "ਕਿਉਂਕਿ", effect_word: "ਇਸ ਲਈ", or_word: "ਜਾਂ", and_word: "ਅਤੇ",
    true: "ਸੱਚ", false: "ਝੂਠ", neither: "ਨਾ ਤਾਂ, ਨਾ", full_stop: "।"}
  pol: {question_word: "pytanie", answer: "odpowiedź", confirmation_word: "prawda", yes: "tak",
    no: "nie", also: "ponadto", cause_word: "ponieważ", effect_word: "więc", or_word: "lub",
    true: "prawda", false: "fałsz", neither: "ani jedno ani drugie"}
  por: {question_word: "pergunta", answer: "resposta", confirmation_word: "certo", yes: "sim",
    no: "não", also: "adicionalmente", cause_word: "porque", effect_word: "logo", or_word: "ou",
    true: "verdadeiro", false: "falso", neither: "nenhum"}
  que: {cause_word: "imataq", effect_word: "chaymi"}
  ron: {question_word: "întrebare", answer: "răspuns", confirmation_word: "corect", yes: "da",
    no: "nu", also: "de asemenea", cause_word: "pentru că", effect_word: "prin urmare",
    or_word: "sau", and_word: "și", true: "adevărat", false: "fals", neither: "nici unul"}
  rus: {question_word: "вопрос", answer: "ответ", confirmation_word: "верно", yes: "да", no: "нет",
    also: "к тому же", cause_word: "потому что", effect_word: "поэтому", or_word: "или",
    true: "истина", false: "ложь", neither: "ни то ни другое",
    indices: ["А", "Б", "В", "Г", "Д", "Е"]}
  shn: {question_word: "ၶေႃႈထၢမ်", answer: "ၶေႃႈတွပ်ႇ", confirmation_word: "ၸွင်ႇၸႂ်ႈ", yes: "ၸႂ်ႈ",
    no: "ဢမ်ႇ", also: "လႄႈ", cause_word: "ၵွပ်ႈပိူဝ်ႈ", effect_word: "ၵွပ်ႈၼၼ်", or_word: "ဢမ်ႇၼၼ်",
    true: "တႄႉ", false: "ဢမ်ႇတႄႉ", neither: "ဢမ်ႇၸႂ်ႈတင်းသွင်ဢၼ်", word_space: "",
    indices: ["ၵ", "ၶ", "င", "ၸ", "သ", "ၺ"]}
  slk: {question_word: "otázka", answer: "odpoveď", confirmation_word: "že áno", yes: "áno",
    no: "nie", also: "taktiež", cause_word: "pretože", effect_word: "takže", or_word: "alebo",
    true: "pravda", false: "nepravda", neither: "ani jeden"}
  spa: {question_word: "pregunta", answer: "respuesta", confirmation_word: "cierto", yes: "sí",
    no: "no", also: "también", cause_word: "porque", effect_word: "por lo tanto", or_word: "o",
    true: "verdadero", false: "falso", neither: "ninguno"}
  srp: {question_word: "питање", answer: "одговор", confirmation_word: "зар не", yes: "да",
    no: "не", also: "такође", cause_word: "јер", effect_word: "дакле", or_word: "или",
    true: "тачно", false: "нетачно", neither: "ништа од наведеног"}
  swa: {question_word: "swali", answer: "jibu", confirmation_word: "sahihi", yes: "ndiyo",
    no: "hapana", also: "pia", cause_word: "kwa sababu", effect_word: "kwa hiyo", or_word: "au",
    true: "kweli", false: "uongo", neither: "hakuna kati ya hizo"}
  swe: {question_word: "fråga", answer: "svar", confirmation_word: "eller hur", yes: "ja",
    no: "nej", also: "också", cause_word: "eftersom", effect_word: "därför att", or_word: "eller",
    true: "sant", false: "falskt", neither: "ingendera"}
  tam: {question_word: "கேள்வி", answer: "பதில்", confirmation_word: "இல்லையா", yes: "ஆம்",
    no: "இல்லை", also: "மேலும்", cause_word: "ஏனெனில்", effect_word: "எனவே", or_word: "அல்லது",
    and_word: "மற்றும்", true: "உண்மை", false: "பொய்", neither: "இல்லை, இல்லை", full_stop: "।"}
  tat: {question_word: "сорау", answer: "җавап", confirmation_word: "шулай түгелме", yes: "әйе",
    no: "юк", also: "шулай ук", cause_word: "чөнки", effect_word: "шуңа күрә", or_word: "яки",
    true: "дөрес", false: "ялган", neither: "бер генә дә", indices: ["А", "Б", "В", "Г", "Д", "Е"]}
  tel: {question_word: "ప్రశ్న", answer: "జవాబు", confirmation_word: "కదా", yes: "అవును",
    no: "కాదు", also: "అలాగే", cause_word: "ఎందుకంటే", effect_word: "అందువలన", or_word: "లేదా",
    true: "నిజం", false: "తప్పు", neither: "ఏదీ కాదు", indices: ["ఎ", "బి", "సి", "డి", "ఇ"]}
  tgl: {question_word: "tanong", answer: "sagot", confirmation_word: "tama ba", yes: "oo",
    no: "hindi", also: "at saka", cause_word: "dahil", effect_word: "kaya", or_word: "o",
    and_word: "at", true: "totoo", false: "hindi totoo", neither: "wala"}
  tha: {question_word: "คำถาม", answer: "คำตอบ", confirmation_word: "ใช่ไหม", yes: "ใช่", no: "ไม่",
    also: "และ", cause_word: "เพราะ", effect_word: "ดังนั้น", or_word: "หรือ", true: "จริง",
    false: "เท็จ", neither: "ไม่ใช่ทั้งสองอย่าง", word_space: "",
    indices: ["๑", "๒", "๓", "๔", "๕", "๖", "๗", "๘", "๙", "๐"]}
  tur: {question_word: "soru", answer: "cevap", confirmation_word: "değil mi", yes: "evet",
    no: "hayır", also: "ayrıca", cause_word: "çünkü", effect_word: "bu yüzden", or_word: "veya",
    and_word: "ve", true: "doğru", false: "yanlış", neither: "hiçbiri"}
  udm: {question_word: "юан", answer: "валэктон", confirmation_word: "озьы-а", yes: "бен",
    no: "ӧвӧл", also: "озьы ик", cause_word: "малы ке шуоно", effect_word: "соин ик",
    or_word: "яке", true: "шонерлык", false: "пӧяськон", neither: "мукет",
    indices: ["А", "Б", "В", "Г", "Д", "Е"]}
  ukr: {question_word: "питання", answer: "відповідь", confirmation_word: "правильно", yes: "так",
    no: "ні", also: "також", cause_word: "тому що", effect_word: "отже", or_word: "або",
    true: "правда", false: "неправда", neither: "ні те, ні інше",
    indices: ["А", "Б", "В", "Г", "Д", "Е"]}
  urd: {question_word: "سوال", answer: "جواب", confirmation_word: "نا", yes: "ہاں", no: "نہیں",
    also: "اور", cause_word: "کیونکہ", effect_word: "اس لئے", or_word: "یا", true: "درست",
    false: "غلط", neither: "کوئی نہیں", full_stop: "۔", comma: "،", question_mark: "؟",
    semicolon: "؛"}
  uzb: {question_word: "savol", answer: "javob", confirmation_word: "to'g'ri", yes: "ha",
    no: "yo'q", also: "shuningdek", cause_word: "chunki", effect_word: "shuning uchun",
    or_word: "yoki", and_word: "va", true: "rost", false: "yolg'on", neither: "hech biri"}
  vie: {question_word: "câu hỏi", answer: "trả lời", confirmation_word: "đúng", yes: "có",
    no: "không", also: "cũng", cause_word: "vì", effect_word: "do đó", or_word: "hoặc",
    true: "đúng", false: "sai", neither: "không đúng cũng không sai"}
  zho: {question_word: "问题", answer: "答案", confirmation_word: "对吗", yes: "是的", no: "不是", also: "而且",
    cause_word: "因为", effect_word: "所以", or_word: "或", and_word: "和", true: "真", false: "假",
    neither: "都不是", full_stop: "。", comma: "，", question_mark: "？", exclamation_mark: "！",
    word_space: "", sentence_space: "", colon: "：",
    indices: ["A", "B", "C", "D", "E", "F", "G", "H", "I", "J"]}

# Only where lighteval has none. Written by a language model, and not checked by a speaker.
model_written:
  afr: {question_word: "vraag", answer: "antwoord"}
  amh: {question_word: "ጥያቄ", answer: "መልስ"}
  asm: {question_word: "প্ৰশ্ন", answer: "উত্তৰ"}
  aze: {question_word: "sual", answer: "cavab"}
  ckb: {question_word: "پرسیار", answer: "وەڵام"}
  fas: {question_word: "سؤال", answer: "پاسخ"}
  hau: {question_word: "tambaya", answer: "amsa"}
  heb: {question_word: "שאלה", answer: "תשובה"}
  hti: {question_word: "kesyon", answer: "repons"}
  hye: {question_word: "հարց", answer: "պատասխան"}
  ibo: {question_word: "ajụjụ", answer: "azịza"}
  jav: {question_word: "pitakon", answer: "wangsulan"}
  kan: {question_word: "ಪ್ರಶ್ನೆ", answer: "ಉತ್ತರ"}
  kat: {question_word: "კითხვა", answer: "პასუხი"}
  kaz: {question_word: "сұрақ", answer: "жауап"}
  khm: {question_word: "សំណួរ", answer: "ចម្លើយ"}
  kir: {question_word: "суроо", answer: "жооп"}
  kor: {question_word: "질문", answer: "답변"}
  lao: {question_word: "ຄຳຖາມ", answer: "ຄຳຕອບ"}
  lav: {question_word: "jautājums", answer: "atbilde"}
  lit: {question_word: "klausimas", answer: "atsakymas"}
  mal: {question_word: "ചോദ്യം", answer: "ഉത്തരം"}
  mar: {question_word: "प्रश्न", answer: "उत्तर"}
  mlg: {question_word: "fanontaniana", answer: "valiny"}
  mlt: {question_word: "mistoqsija", answer: "tweġiba"}
  msa: {question_word: "soalan", answer: "jawapan"}
  mya: {question_word: "မေးခွန်း", answer: "အဖြေ"}
  nep: {question_word: "प्रश्न", answer: "उत्तर"}
  nya: {question_word: "funso", answer: "yankho"}
  ori: {question_word: "ପ୍ରଶ୍ନ", answer: "ଉତ୍ତର"}
  pus: {question_word: "پوښتنه", answer: "ځواب"}
  que: {question_word: "tapuy", answer: "kutichiy"}
  sin: {question_word: "ප්‍රශ්නය", answer: "පිළිතුර"}
  slv: {question_word: "vprašanje", answer: "odgovor"}
  sna: {question_word: "mubvunzo", answer: "mhinduro"}
  snd: {question_word: "سوال", answer: "جواب"}
  som: {question_word: "su'aal", answer: "jawaab"}
  sqi: {question_word: "pyetje", answer: "përgjigje"}
  tgk: {question_word: "савол", answer: "ҷавоб"}
  war: {question_word: "pakiana", answer: "baton"}
  yor: {question_word: "ìbéèrè", answer: "ìdáhùn"}

# Dropped from a sentence that a template goes on with: sentence ends of all scripts, and quotes.
closing_marks: "!\"'.?\u0589\u061D\u061E\u061F\u06D4\u0700\u0701\u0702\u07F9\u0837\u0839\u083D\u083E\u0964\
  \u0965\u104A\u104B\u1362\u1367\u1368\u166E\u1735\u1736\u17D4\u17D5\u17D6\u17D9\u17DA\u1803\
  \u1809\u1944\u1945\u1AA8\u1AA9\u1AAA\u1AAB\u1B5A\u1B5B\u1B5E\u1B5F\u1B7D\u1B7E\u1C3B\u1C3C\
  \u1C7E\u1C7F\u203C\u203D\u2047\u2048\u2049\u2E2E\u2E3C\u2E53\u2E54\u3002\uA4FF\uA60E\uA60F\
  \uA6F3\uA6F7\uA876\uA877\uA8CE\uA8CF\uA92F\uA9C8\uA9C9\uAA5D\uAA5E\uAA5F\uAAF0\uAAF1\uABEB\
  \uFE52\uFE56\uFE57\uFF01\uFF0E\uFF1F\uFF61\U00010A56\U00010A57\U00010F55\U00010F56\U00010F57\
  \U00010F58\U00010F59\U00010F86\U00010F87\U00010F88\U00010F89\U00011047\U00011048\U000110BE\
  \U000110BF\U000110C0\U000110C1\U00011141\U00011142\U00011143\U000111C5\U000111C6\U000111CD\
  \U000111DE\U000111DF\U00011238\U00011239\U0001123B\U0001123C\U000112A9\U0001144B\U0001144C\
  \U000115C2\U000115C3\U000115C9\U000115CA\U000115CB\U000115CC\U000115CD\U000115CE\U000115CF\
  \U000115D0\U000115D1\U000115D2\U000115D3\U000115D4\U000115D5\U000115D6\U000115D7\U00011641\
  \U00011642\U0001173C\U0001173D\U0001173E\U00011944\U00011946\U00011A42\U00011A43\U00011A9B\
  \U00011A9C\U00011C41\U00011C42\U00011EF7\U00011EF8\U00011F43\U00011F44\U00016A6E\U00016A6F\
  \U00016AF5\U00016B37\U00016B38\U00016B44\U00016E98\U0001BC9F\U0001DA88"
