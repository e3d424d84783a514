// Shows what the server made of a paste: for each event its answers, and what the model saw.

import { answerViews } from "./answers.js";
import { $, element } from "./dom.js";
import { entriesOf } from "./json.js";

const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

const ADVICE = {
  invalid_row: "It was read as a row under the header that you pasted. Begin again to paste something else.",
  duplicate: "The stream has this event already. Give it another id, or begin again.",
};

const factText = (value) => (typeof value === "number" ? Number(value.toFixed(4)) : (value ?? "unknown"));

function seenView({ decision, seen }) {
  const parts = [];
  if (seen.length > 0) {
    const earlier = seen.length > 1 ? `, after ${counted(seen.length - 1, "earlier event")} of its window` : "";
    const cut = decision.truncated ? ", as far as it could read" : "";
    const events = seen.map((text) => element("li", {}, text));
    parts.push(element("h4", {}, `What the model saw${earlier}${cut}`), element("ol", { className: "seen" }, ...events));
  }
  if (decision.facts) {
    const facts = entriesOf(decision.facts).map(([name, value]) => `${name}: ${factText(value)}`);
    parts.push(element("h4", {}, "Facts"), element("p", { className: "facts" }, facts.join(" · ")));
  }
  return parts;
}

function eventView(event, isOneOfSeveral) {
  const { decision, stages } = event;
  const parts = [];
  if (isOneOfSeveral || decision.key) {
    const key = decision.key ? `, of the key ${decision.key}` : "";
    parts.push(element("p", { className: "hint" }, `Event ${decision.id}${key}`));
  }
  if (decision.error) parts.push(element("p", { className: "problem" }, decision.error.message));
  else if (!decision.answers) parts.push(element("p", { className: "notice" }, `It was skipped as ${decision.reason}.`));
  const advice = ADVICE[decision.error?.code ?? decision.reason];
  if (advice) parts.push(element("p", { className: "hint" }, advice));
  for (const [name, change] of Object.entries(decision.triggers ?? {})) {
    const reasons = (decision.reasons ?? []).filter(({ trigger }) => trigger === name).map((reason) => reason.name);
    const why = reasons.length > 0 ? `, because of ${reasons.join(", ")}` : "";
    parts.push(element("p", { className: "notice trigger" }, `The trigger ${name} ${change}${why}.`));
  }
  if (decision.answers) parts.push(...answerViews(decision.answers, stages), ...seenView(event));
  return element("article", {}, ...parts);
}

export function showResults(reply, taskName, milliseconds) {
  const { events, warnings } = reply;
  const tokens = events.reduce((sum, { decision }) => sum + decision.usage.input_tokens, 0);
  $("latency").textContent = `${taskName} · ${milliseconds.toFixed(0)} ms · ${counted(tokens, "token")}`;
  const notes = events.length > 0 ? warnings : ["That is a table's header. Now paste its rows."];
  $("answers").replaceChildren(
    ...events.map((event) => eventView(event, events.length > 1)),
    ...notes.map((note) => element("p", { className: "notice" }, note)),
  );
}

export function clearResults() {
  $("latency").textContent = "";
  $("answers").replaceChildren();
}

export function showStreamLength(events, hasPastes) {
  $("stream").hidden = !hasPastes;
  $("stream-length").textContent = `This page's own stream has ${counted(events, "event")}.`;
}
