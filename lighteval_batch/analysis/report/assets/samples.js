// The sample browser: unpacks tasks as they are asked for, then filters, searches and pages.

const PAGE = 10;
const blobs = [...document.querySelectorAll("script[data-name]")];
const unpacked = new Map();
const FILTERS = {
  wrong: (task, answers) => answers.some((answer) => isRight(task, answer) === false),
  truncated: (task, answers) => answers.some((answer) => answer?.truncated),
  cutOff: (task, answers) => answers.some(isCutOff),
  flipped: (task, answers) =>
    [true, false].every((right) => answers.some((answer) => isRight(task, answer) === right)),
};
let view = { matches: [], start: 0 };
let latestRefresh = 0;

async function unpack(blob) {
  const binary = atob(blob.textContent);
  const bytes = new Uint8Array(binary.length);
  for (let index = 0; index < bytes.length; index++) bytes[index] = binary.charCodeAt(index);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return {
    ...(await new Response(stream).json()),
    name: blob.dataset.name,
    leftOut: Number(blob.dataset.leftOut),
  };
}

function taskOf(blob) {
  if (!unpacked.has(blob)) unpacked.set(blob, unpack(blob));
  return unpacked.get(blob);
}

// Not in the shots, which would match every sample of a task.
function isFound(task, index, answers, pattern) {
  const own = answers
    .filter(Boolean)
    .flatMap((answer) => [answer.texts, answer.thoughts, task.options[answer.options][0]]);
  return [textOf(task, task.samples[index][1]), ...own.flat()].some(
    (text) => text && pattern.test(text),
  );
}

function matching(tasks, models, filters, pattern) {
  const matches = [];
  let total = 0;
  for (const task of tasks) {
    task.samples.forEach((_, index) => {
      const answers = models.map((model) => task.answers[model.value][index]);
      if (!answers.some(Boolean)) return;
      total++;
      if (!filters.every((name) => FILTERS[name](task, answers))) return;
      if (!pattern || isFound(task, index, answers, pattern)) matches.push({ task, index });
    });
  }
  return { matches, total };
}

function caveats(tasks, models, filters) {
  const leftOut = tasks.reduce((sum, task) => sum + task.leftOut, 0);
  const unjudged = tasks.filter((task) => !task.verdict).length;
  const uses = (...names) => names.some((name) => filters.includes(name));
  return [
    leftOut && `${counted(leftOut)} more are left out of this report.`,
    unjudged &&
      uses("wrong", "flipped") &&
      `No metric tells right from wrong in ${unjudged} task(s).`,
    uses("truncated", "cutOff") &&
      models.some((model) => "foreign" in model.dataset) &&
      "lighteval's own details do not tell what was truncated or cut off.",
  ].filter(Boolean);
}

async function refresh() {
  const ticket = ++latestRefresh;
  const models = ["first", "second"]
    .map((id) => byId(id).selectedOptions[0])
    .filter((model) => model.value);
  byId("flipped").disabled = models.length < 2;
  const filters = Object.keys(FILTERS).filter((name) => byId(name).checked && !byId(name).disabled);
  const sought = byId("search")
    .value.trim()
    .replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  const pattern = sought ? new RegExp(`(${sought})`, "i") : null;
  const chosen = byId("task").value ? [blobs[byId("task").value]] : blobs;
  if (!chosen.every((blob) => unpacked.has(blob))) byId("count").textContent = "Unpacking…";
  try {
    const tasks = await Promise.all(chosen.map(taskOf));
    if (ticket !== latestRefresh) return;
    view = {
      ...matching(tasks, models, filters, pattern),
      models,
      pattern,
      start: 0,
      notes: caveats(tasks, models, filters),
    };
    show();
  } catch (error) {
    byId("count").textContent = `The samples cannot be shown: ${error.message}`;
  }
}

function show() {
  const { matches, total, start, models, pattern, notes } = view;
  const page = matches.slice(start, start + PAGE);
  const range = page.length
    ? `, showing ${counted(start + 1)} to ${counted(start + page.length)}`
    : "";
  byId("cards").replaceChildren(...page.map((match) => card(match, models, pattern)));
  byId("count").textContent = [
    `${counted(matches.length)} of ${counted(total)} samples${range}.`,
    ...notes,
  ].join(" ");
  // Not `disabled`, which would take the keyboard's focus away.
  byId("previous").ariaDisabled = start === 0;
  byId("next").ariaDisabled = start + PAGE >= matches.length;
}

function turn(pages) {
  const start = view.start + pages * PAGE;
  if (start < 0 || start >= view.matches.length) return;
  const hadFocus = byId("cards").contains(document.activeElement);
  view.start = start;
  show();
  if (hadFocus) byId("next").focus();
  byId("sample-controls").scrollIntoView({ block: "nearest" });
}

function onKey(event) {
  if (
    event.ctrlKey ||
    event.metaKey ||
    event.altKey ||
    event.target.matches("select, [type=search]")
  )
    return;
  const action = { "/": () => byId("search").focus(), n: () => turn(1), p: () => turn(-1) }[
    event.key
  ];
  if (!action) return;
  event.preventDefault();
  action();
}

function startSamples() {
  byId("sample-controls").addEventListener("input", refresh);
  byId("previous").addEventListener("click", () => turn(-1));
  byId("next").addEventListener("click", () => turn(1));
  document.addEventListener("keydown", onKey);
  byId("scores").addEventListener("click", ({ target }) => {
    if (!target.dataset.task) return;
    byId("task").value = target.dataset.task;
    refresh();
  });
  refresh();
}
