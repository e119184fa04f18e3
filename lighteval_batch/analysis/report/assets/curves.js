// Score against training step.

const PLOT = { left: 80, right: 1070, top: 16, bottom: 275 };
const COLOURS = 5;
const DASHES = ["none", "7 4", "2 3"];

// Round ticks that cover the values, and where a value lies between `from` and `to`.
function axis(values, from, to, leastGap = 0) {
  let [low, high] = [Math.min(...values), Math.max(...values)];
  if (high - low <= Math.abs(high) * 1e-9) {
    const margin = Math.abs(high) / 10 || 1;
    [low, high] = [low - margin, high + margin];
  }
  const rough = Math.max((high - low) / 6, leastGap);
  const gap = [1, 2, 5, 10]
    .map((n) => n * 10 ** Math.floor(Math.log10(rough)))
    .find((n) => n >= rough);
  const [first, last] = [Math.floor(low / gap), Math.ceil(high / gap)];
  return {
    ticks: Array.from({ length: last - first + 1 }, (_, n) => (first + n) * gap),
    at: (value) => from + ((to - from) * (value / gap - first)) / (last - first),
  };
}

function tickText(value) {
  const notation = Math.abs(value) >= 1e7 ? "scientific" : "standard";
  return value.toLocaleString("en", { maximumSignificantDigits: 7, notation });
}

function drawCurve({ title, lines }) {
  const all = lines.flatMap(([, points]) => points);
  const x = axis(
    all.map(([step]) => step),
    PLOT.left,
    PLOT.right,
    1,
  );
  const y = axis(
    all.flatMap(([, value, error]) => [value - error, value + error]),
    PLOT.bottom,
    PLOT.top,
  );
  const colour = (index) => ({ class: `series-${index % COLOURS}` });
  const dashes = (index) => ({ "stroke-dasharray": DASHES[index % DASHES.length] });
  const label = (left, top, anchor, text) =>
    svg("text", { x: left, y: top, "text-anchor": anchor }, text);
  const point = (name, [step, value, error, stop]) => [
    svg("line", {
      x1: x.at(step),
      x2: x.at(step),
      y1: y.at(value - error),
      y2: y.at(value + error),
    }),
    svg(
      "circle",
      { cx: x.at(step), cy: y.at(value), r: 3.5, ...(stop && { class: "stopped" }) },
      svg(
        "title",
        {},
        `${name}, step ${counted(step)}: `,
        stop ? `~${tickText(value)}, ${stop}` : tickText(value),
      ),
    ),
  ];
  byId("chart").replaceChildren();
  filled(byId("chart"), { "aria-label": `${title} against step. The table has the same values.` }, [
    y.ticks.map((tick) => [
      svg("line", { class: "grid", x1: PLOT.left, x2: PLOT.right, y1: y.at(tick), y2: y.at(tick) }),
      label(PLOT.left - 10, y.at(tick) + 4, "end", tickText(tick)),
    ]),
    x.ticks.map((tick) => label(x.at(tick), PLOT.bottom + 20, "middle", tickText(tick))),
    label((PLOT.left + PLOT.right) / 2, PLOT.bottom + 38, "middle", "Step"),
    lines.map(([name, points], index) =>
      svg(
        "g",
        colour(index),
        svg("polyline", {
          points: points.map(([step, value]) => [x.at(step), y.at(value)]).join(" "),
          ...dashes(index),
        }),
        points.map((own) => point(name, own)),
      ),
    ),
  ]);
  byId("legend").replaceChildren(
    ...lines.map(([name], index) =>
      html(
        "li",
        colour(index),
        svg("svg", {}, svg("line", { x2: 30, y1: 5, y2: 5, ...dashes(index) })),
        name,
      ),
    ),
  );
}

function startCurves() {
  const curves = JSON.parse(byId("curves").textContent);
  const draw = () => drawCurve(curves[byId("curve").selectedIndex]);
  byId("curve").addEventListener("change", draw);
  draw();
}
