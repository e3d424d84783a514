// Shows one event at a time, and sends its labels. The server answers each action with all that is shown next.

import { $, button, element, on, say } from "./dom.js";
import { showEvent, showStanding } from "./views.js";

const NONE = "(none)";
const NUMBERED = 9;
const LOOK_MS = 2000;

// A reload keeps the tab's event, and what it can undo.
const tab = (sessionStorage.tab ??= crypto.randomUUID());
const done = JSON.parse(sessionStorage.done ?? "[]");

let view = null;
let answers = []; // one for each question so far, which is null if it was skipped
let listed = []; // the options that the number keys choose
let isWaiting = false;
let actions = 0;
let isAway = false;

async function send(action) {
  const reply = await fetch("act", { method: "POST", body: JSON.stringify({ tab, ...action }) });
  if (!reply.ok) throw new Error(reply.statusText);
  return reply.json();
}

function show(next) {
  const isSame = view !== null && view.event?.row === next.event?.row && view.event?.id === next.event?.id;
  // A new fit must not reorder the options under the hand of whoever is reading them.
  if (isSame) next.questions.forEach((question, index) => (question.likeliest = view.questions[index]?.likeliest ?? []));
  view = next;
  showStanding(view);
  if (isSame) return;
  answers = [];
  showEvent(view);
  showQuestion();
}

function showQuestion() {
  const question = view.questions[answers.length];
  $("answer").hidden = $("skip").disabled = view.event === null;
  $("none").hidden = view.event === null || !question.has_none;
  $("undo").disabled = answers.length === 0 && done.length === 0;
  const place = view.questions.length > 1 ? `question ${answers.length + 1} of ${view.questions.length}` : "";
  $("question").replaceChildren(question.instructions, element("small", {}, place));
  $("find").value = "";
  showOptions();
  if (matchMedia("(pointer: fine)").matches) $("find").focus(); // On a phone, that would bring up the keyboard.
}

function showOptions() {
  const question = view.questions[answers.length];
  const own = question.has_none ? question.options.slice(0, -1) : question.options;
  const ordered = own.length > NUMBERED && question.likeliest.length ? question.likeliest.map((index) => own[index]) : own;
  const words = $("find").value.toLowerCase().split(/[\s_-]+/).filter(Boolean);
  const has = (text) => words.every((word) => text.toLowerCase().includes(word));
  const byName = ordered.filter((option) => has(option.name));
  const found = [...byName, ...ordered.filter((option) => !has(option.name) && has(`${option.name} ${option.about ?? ""}`))];
  listed = found.slice(0, NUMBERED);
  const buttons = listed.map((option, index) => {
    const made = button(element("kbd", {}, index + 1), () => answer(option.name));
    made.append(option.name, element("small", {}, option.about ?? ""));
    made.className = index === 0 && words.length ? "first" : "";
    return made;
  });
  const rest = found.length > NUMBERED ? `Type to find the other ${found.length - NUMBERED}.` : "";
  $("options").replaceChildren(...buttons, element("span", { className: "hint" }, found.length ? rest : "No option has that."));
}

// Keys are ignored meanwhile, or one could label an event that nobody has seen.
async function act(action, onDone) {
  isWaiting = true;
  actions += 1;
  try {
    const next = await send(action);
    isAway = false;
    if (next.notice === null) onDone();
    sessionStorage.done = JSON.stringify(done.slice(-200));
    say("notice", ...(next.notice === null ? [] : [next.notice]));
    view = null;
    show(next);
  } catch {
    isAway = true;
    answers = [];
    say("notice", "The server doesn't answer, so that may not have been saved. Start `riparian label` again.");
    showQuestion();
  }
  isWaiting = false;
}

function answer(option) {
  if (isWaiting || !view?.event) return;
  answers.push(option);
  if (answers.length < view.questions.length) return showQuestion();
  const given = view.questions.map(({ name }, index) => [name, answers[index]]).filter(([, label]) => label !== null);
  const { row, id, reason } = view.event;
  const kind = given.length ? "label" : "skip";
  answers.pop();
  act({ do: kind, row, id, reason, labels: Object.fromEntries(given) }, () => done.push({ do: `un${kind}`, row, id, reason }));
}

function undo() {
  if (isWaiting || !view) return;
  if (answers.length) {
    answers.pop();
    showQuestion();
  } else if (done.length) {
    act(done.at(-1), () => done.pop());
  }
}

async function look() {
  const before = actions;
  try {
    const next = isWaiting ? null : await send({ do: "look" });
    if (next && before === actions) {
      if (isAway) say("notice");
      isAway = false;
      show(next);
    }
  } catch {
    if (!isAway) say("notice", "The server doesn't answer. Start `riparian label` again, and go on here.");
    isAway = true;
  }
  setTimeout(look, LOOK_MS);
}

function commandFor({ key, ctrlKey, metaKey, altKey }) {
  const isTyping = $("find").value !== "";
  if (ctrlKey || metaKey || altKey) return null;
  if (/^[1-9]$/.test(key)) return () => listed[key - 1] && answer(listed[key - 1].name);
  if (key === "0") return () => $("none").hidden || answer(NONE);
  if (key === "ArrowRight" && !isTyping) return () => answer(null);
  if (key === "ArrowLeft" && !isTyping) return undo;
  if (key === "Escape") return showQuestion;
  return null;
}

document.addEventListener("keydown", (event) => {
  const command = view && commandFor(event);
  if (command) {
    event.preventDefault();
    if (!event.repeat) command();
  } else if (/^\p{L}$/u.test(event.key) && !event.ctrlKey && !event.metaKey) {
    $("find").focus();
  }
});
on($("find"), "input", showOptions);
on($("answer"), "submit", () => $("find").value && listed.length && answer(listed[0].name));
on($("none"), "click", () => answer(NONE));
on($("skip"), "click", () => answer(null));
on($("undo"), "click", undo);
look();
