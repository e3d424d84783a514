// Draws the event, and how the labelling stands. All of it reaches the page as text.

import { $, element } from "./dom.js";

const FEWEST_FOR_ACCURACY = 5;

const percent = (share) => `${(100 * share).toFixed(0)}%`;

function terms(pairs) {
  const shown = (value) => (typeof value === "string" ? value : JSON.stringify(value));
  return element("dl", {}, ...pairs.flatMap(([name, value]) => [element("dt", {}, name), element("dd", {}, shown(value))]));
}

export function showEvent({ event }) {
  if (event === null) return $("event").replaceChildren(element("p", { className: "text" }, "No event is left to label."));
  const about = [`Event ${event.id}`, event.key && `key ${event.key}`, event.reason].filter(Boolean).join(" · ");
  const parts = [element("p", { className: "hint", id: "about" }, about)];
  if (event.earlier.length) parts.push(element("ol", { ariaLabel: "Earlier events" }, ...event.earlier.map((text) => element("li", {}, text))));
  if (event.frame) parts.push(element("img", { src: event.frame, alt: "The frame" }));
  if (event.text) parts.push(element("p", { className: "text" }, event.text));
  if (event.fields.length) parts.push(terms(event.fields));
  if (event.facts.length) parts.push(element("h3", {}, "Facts"), terms(event.facts));
  $("event").replaceChildren(...parts);
}

function accuracyText(accuracy) {
  if (accuracy === null || accuracy.events < FEWEST_FOR_ACCURACY) {
    return "The accuracy shows once two options have three labels each, and a few events were drawn at random.";
  }
  const range = `${percent(accuracy.low)} to ${percent(accuracy.high)}`;
  return `Accuracy ${percent(accuracy.right)} (${range}), on ${accuracy.events} events that were drawn at random.`;
}

export function showStanding(view) {
  $("task").textContent = `Labelling ${view.task}`;
  $("progress").textContent = `${view.labelled} labelled in ${view.file}${view.is_fitting ? " · fitting" : ""}`;
  const fault = view.fault === null ? [] : [element("p", { className: "problem" }, `The labels can't be fitted: ${view.fault}`)];
  const questions = view.questions.flatMap((question) => [
    element("h2", {}, question.name),
    element("p", { className: "accuracy" }, accuracyText(question.accuracy)),
    terms(question.options.map(({ name, count }) => [name, count])),
  ]);
  $("standing").replaceChildren(...fault, ...questions);
}
