// One sample, with the answers of one or two models.

const textOf = (task, index) => task.texts[index].map((part) => task.paragraphs[part]).join("\n\n");
const isCutOff = (answer) => answer?.finishes?.includes("length");
const badge = (text, kind = "") => html("span", { class: `badge ${kind}` }, text);
const caption = (...children) => html("p", { class: "caption" }, children);

// Undefined where no metric tells.
function isRight(task, answer) {
  const [metric, best] = task.verdict ?? [];
  const value = answer?.metrics?.[metric];
  return typeof value === "number" ? value === best : undefined;
}

function marked(text, pattern) {
  if (!pattern) return text;
  return text.split(pattern).map((part, index) => (index % 2 ? html("mark", {}, part) : part));
}

const block = (text, pattern) => html("pre", {}, marked(text ?? "", pattern));

function folded(title, text, pattern) {
  const details = html("details", {}, html("summary", {}, title), block(text, pattern));
  details.open = Boolean(pattern?.test(text));
  return details;
}

function choicesTable(choices, golds, logprobs, pattern) {
  const top = Math.max(...logprobs.filter(Number.isFinite));
  return html(
    "table",
    {},
    html(
      "thead",
      {},
      html(
        "tr",
        {},
        ["Choice", "Log-probability"].map((name) => html("th", { class: "muted" }, name)),
      ),
    ),
    html(
      "tbody",
      {},
      choices.map((choice, index) =>
        html(
          "tr",
          logprobs[index] === top ? { class: "top" } : {},
          html("td", {}, marked(choice, pattern), golds.includes(index) && badge("gold", "gold")),
          html("td", {}, logprobText(logprobs[index])),
        ),
      ),
    ),
  );
}

const logprobText = (value) => value.toFixed?.(4) ?? value;

function generations({ texts = [], thoughts = [], finishes = [] }, pattern) {
  return texts.map((text, index) => [
    thoughts[index] && folded("Thoughts", thoughts[index], pattern),
    caption(
      texts.length > 1 ? `Answer ${index + 1}` : "Answer",
      finishes[index] === "length" && ", cut off",
    ),
    block(text, pattern),
  ]);
}

function side(task, label, answer, pattern) {
  if (!answer)
    return html(
      "div",
      { class: "side" },
      html("h4", {}, label),
      caption("Did not get this sample."),
    );
  const { texts = [], logprobs = [], metrics = {}, extracted, truncated } = answer;
  const [choices, golds] = task.options[answer.options];
  // A sample that was both scored and completed lists its log-probabilities in no known order.
  const isChoice = choices.length > 0 && !texts.length && logprobs.length >= choices.length;
  const goldTexts = golds.map((index) => choices[index]).filter((gold) => gold !== undefined);
  const right = isRight(task, answer);
  return html(
    "div",
    { class: "side" },
    html(
      "h4",
      {},
      label,
      right !== undefined && (right ? badge("right", "right") : badge("wrong", "wrong")),
      truncated && badge(`truncated by ${counted(truncated)} tokens`),
      isCutOff(answer) && badge("cut off"),
    ),
    isChoice && choicesTable(choices, golds, logprobs, pattern),
    generations(answer, pattern),
    extracted && caption(`Extracted: ${extracted.join(", ")}`),
    !isChoice &&
      goldTexts.length > 0 && [caption("Gold"), goldTexts.map((gold) => block(gold, pattern))],
    !isChoice &&
      logprobs.length > 0 &&
      caption(`Log-probability: ${logprobs.map(logprobText).join(", ")}`),
    caption(
      Object.entries(metrics)
        .map(([name, value]) => `${name}: ${value}`)
        .join(" · "),
    ),
    folded(
      answer.isRebuilt ? "Prompt, rebuilt from shots and question" : "Prompt",
      textOf(task, answer.prompt),
    ),
  );
}

function card({ task, index }, models, pattern) {
  const [id, query, seed] = task.samples[index];
  const notes = [
    `sample ${id}`,
    seed && `few-shot seed ${seed}`,
    task.verdict && `judged by ${task.verdict[0]}`,
  ];
  return html(
    "article",
    { class: "panel" },
    html(
      "h3",
      {},
      task.name,
      html(
        "span",
        { class: "muted" },
        notes.filter(Boolean).map((note) => ` · ${note}`),
      ),
    ),
    block(textOf(task, query), pattern),
    html(
      "div",
      { class: "sides" },
      models.map((model) => side(task, model.text, task.answers[model.value][index], pattern)),
    ),
  );
}
