// Shows an event's answers, and the live decisions.

import { $, element } from "./dom.js";
import { entriesOf } from "./json.js";

const NEAR_TIE = 0.2; // The likeliest option is less than this far ahead of the next.
const SHOWN_DECISIONS = 30;
const SHOWN_CHARACTERS = 300;

const percent = (probability) => `${(100 * probability).toFixed(1)}%`;

function optionsOf(answer) {
  if (answer.type === "noul") {
    return [
      { name: "yes", probability: answer.noul },
      { name: "no", probability: 1 - answer.noul },
    ];
  }
  const nameOf = (key) => (answer.type === "score" ? answer.legend[key] : key);
  const none = answer.none_probability;
  // A task's decisions may leave the probabilities out.
  const options = answer.probabilities
    ? entriesOf(answer.probabilities).map(([key, own]) => ({ name: nameOf(key), probability: own * (1 - (none ?? 0)) }))
    : [{ name: answer.choice, probability: answer.confidence }];
  return none === undefined ? options : [...options, { name: "(none)", probability: none }];
}

// Returns the likeliest option, and why not to rely on it, if there is a reason.
function lead(options) {
  const [top, next] = [...options].sort((one, other) => other.probability - one.probability);
  if (next && top.probability - next.probability < NEAR_TIE) return { top, doubt: `a near tie with ${next.name}` };
  return { top, doubt: top.probability < 0.5 ? "unsure" : null };
}

function answerView(question, answer, stage) {
  const options = optionsOf(answer);
  const { top, doubt } = lead(options);
  const notes = [];
  if (doubt) notes.push(`${top.name}, but ${doubt}`);
  if (!doubt && top.name === "(none)") notes.push("no option fits");
  notes.push(`answered by ${stage}`);
  if (answer.action) notes.push(answer.action);
  const bar = (option) =>
    element(
      "div",
      { className: option === top && !doubt ? "option sure" : "option" },
      element("span", {}, option.name),
      element("progress", { value: option.probability, ariaHidden: "true" }),
      element("span", {}, percent(option.probability)),
    );
  const heading = element("h3", {}, element("span", {}, question), " ", element("small", {}, notes.join(" · ")));
  return element("div", {}, heading, ...options.map(bar));
}

// `stages` says what gave each answer.
export const answerViews = (answers, stages) => entriesOf(answers).map(([name, answer]) => answerView(name, answer, stages[name]));

export function showDecision(decision) {
  const answers = (decision.answers ? entriesOf(decision.answers) : []).map(([question, answer]) => {
    const { top } = lead(optionsOf(answer));
    return `${question}: ${top.name} ${percent(top.probability)}`;
  });
  const outcome = decision.error?.message ?? decision.reason ?? answers.join(" · ");
  const triggers = Object.entries(decision.triggers ?? {}).map(([name, change]) => `${name} ${change}`);
  const carried = Object.entries(decision.fields ?? {}).map(([name, value]) => `${name}: ${JSON.stringify(value)}`);
  const cells = [
    decision.task,
    decision.id,
    decision.key ?? "",
    element("span", {}, outcome, element("small", {}, carried.join(" · ").slice(0, SHOWN_CHARACTERS))),
    element("strong", {}, triggers.join(" · ")),
    decision.latency.total_ms.toFixed(0),
  ];
  $("decisions").prepend(element("tr", { className: decision.status }, ...cells.map((cell) => element("td", {}, cell))));
  $("decisions").children[SHOWN_DECISIONS]?.remove();
}
