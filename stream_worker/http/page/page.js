// Ties the page together: the served tasks, the user's input, and the calls that are made with it.

import { showAnswers, showDecision } from "./answers.js";
import { $, element, on, say } from "./dom.js";
import { Editor } from "./editor.js";
import { objectOf, parse } from "./json.js";
import { Picker } from "./picker.js";
import { check, Mistake, questionsJson, questionsOf } from "./questions.js";
import { CallError, Server } from "./server.js";

const STORAGE_KEY = "riparian-1"; // The number is the version of what is stored.

let served = null; // what /v1/models answers
let task = null; // the chosen one of those
let isLive = false; // whether the socket is open
let answered = null; // the input of the answers on show
const { state, lastTask, drafts } = restore(); // `drafts` has the edited questions, by their task's name.

const editor = new Editor(noteEdit);
const picker = new Picker(noteInput);
const server = new Server({ onTasks: showTasks, onDecision: showDecision, onLive: showLive, onTrouble: showTrouble });

// The input stays with the tab, through a reload and Back. A key and an image don't.
function store() {
  const kept = { state: $("state").value, lastTask: task ?? lastTask, drafts: [...drafts] };
  try {
    sessionStorage.setItem(STORAGE_KEY, JSON.stringify(kept));
  } catch {
    // The browser allows no storage, or it is full. The page works without it.
  }
}

function restore() {
  try {
    const kept = JSON.parse(sessionStorage.getItem(STORAGE_KEY));
    return { ...kept, drafts: new Map(kept.drafts) };
  } catch {
    return { state: "", lastTask: null, drafts: new Map() };
  }
}

function showTasks(list) {
  served = list;
  showLive(isLive);
  $("download").hidden = !list.is_admin;
  $("download-hint").hidden = list.is_admin;
  $("ask").hidden = list.models.length === 0;
  if (list.models.length === 0) {
    say("status", "This key may use no task of this server. Enter another to go on.");
    $("task-box").hidden = true;
    $("login").hidden = false;
    return;
  }
  const before = task ?? lastTask;
  const chosen = list.models.find(({ name }) => name === before?.name) ?? list.models[0];
  say("status");
  $("login").hidden = true;
  $("task").replaceChildren(...list.models.map(({ name }) => element("option", { value: name }, name)));
  if (before && before.fingerprint !== chosen.fingerprint) {
    if (drafts.has(before.name) && !drafts.has(chosen.name)) {
      drafts.set(chosen.name, drafts.get(before.name));
      drafts.delete(before.name);
    }
    const edits = drafts.has(chosen.name) ? " The questions below are still your edited ones." : "";
    say("change", `The server's task has changed. It is now “${chosen.name}”, version ${chosen.version}.${edits}`);
  }
  showTask(chosen);
}

function showTask(chosen) {
  if (chosen.fingerprint !== task?.fingerprint) editor.show(drafts.get(chosen.name) ?? questionsOf(chosen));
  task = chosen;
  $("task").value = task.name;
  $("version").textContent = `version ${task.version}`;
  $("task-box").hidden = $("editor").hidden = false;
  $("encoder-hint").hidden = task.reads_instructions;
  picker.suit(task, served.max_body_bytes);
  noteEdit();
}

function showLive(isConnected) {
  isLive = isConnected;
  if (!isConnected) $("connection").textContent = "not connected";
  else if (!served) $("connection").textContent = "connected";
  else if (served.is_admin) $("connection").textContent = "every decision that this process makes";
  else $("connection").textContent = "this key's own decisions. Seeing others' needs the role admin.";
}

const quoted = (names) => names.map((name) => `“${name}”`).join(", ");
const callQuestions = () => editor.questions.filter(({ name }) => !task.stream_questions.includes(name));
const canCall = () => task.takes_calls && (callQuestions().length > 0 || editor.questions.length === 0);

// Says what a single call to this task can't ask, or must give.
function showCallHint() {
  const advice = "Send events to /v1/stream or through Kafka, and watch their decisions below.";
  const hints = [];
  if (!task.takes_calls) {
    hints.push(`This task's facts need a key's earlier events, so it can't judge one state alone. ${advice}`);
  } else {
    if (callQuestions().length < editor.questions.length) {
      hints.push(`Left out here, because their fit needs a window of events: ${quoted(task.stream_questions)}. ${advice}`);
    }
    if (task.fact_fields.length > 0) {
      const example = objectOf([["state", '"the text"'], ...task.fact_fields.map((field) => [field, "1"])]);
      hints.push(`This task's facts read fields of the event. Write it as JSON, such as ${example}`);
    }
  }
  if (hints.length === 0) say("call-hint");
  else say("call-hint", hints.join(" "));
  for (const button of document.querySelectorAll(".decide")) button.hidden = !canCall();
}

function showTrouble(error) {
  if (error.status === 401) {
    say("status", error.message);
    $("login").hidden = false;
    $("key").focus();
  } else {
    say("status", `${error.message} This page tries again in ${error.retrySeconds} s.`);
  }
}

function noteEdit() {
  const isEdited = questionsJson(editor.questions) !== questionsJson(questionsOf(task));
  if (isEdited) drafts.set(task.name, editor.questions);
  else drafts.delete(task.name);
  $("reset-questions").hidden = !isEdited;
  const unfitted = rewordedFittedQuestions().map(({ name }) => name);
  if (unfitted.length === 0) say("unfitted");
  else say("unfitted", `Edited, and so no longer fitted: ${quoted(unfitted)}. Expect worse answers until you fit it again.`);
  showCallHint();
  noteInput();
}

// Returns the task's fitted questions that are in the form under another name, or in other words.
function rewordedFittedQuestions() {
  const wordsOf = (question) => questionsJson([{ ...question, name: "" }]);
  return questionsOf(task).filter((own) => {
    const named = editor.questions.find(({ name }) => name === own.name);
    if (!task.fitted_questions.includes(own.name)) return false;
    if (!named) return editor.questions.map(wordsOf).includes(wordsOf(own));
    // The fit outlasts instructions that are left out, or that an encoder doesn't read.
    const instructions = task.is_encoder || !named.instructions ? own.instructions : named.instructions;
    return wordsOf({ ...named, instructions }) !== wordsOf(own);
  });
}

function noteInput() {
  const isOutdated = answered !== null && answered !== currentInput();
  $("outdated").hidden = !isOutdated;
  $("answers").classList.toggle("outdated", isOutdated);
  const fault = $("state").value.trimStart().startsWith("{") ? jsonFault($("state").value) : null;
  if (fault) say("state-hint", `This will be read as text, and not as JSON: ${fault}`);
  else say("state-hint");
  store();
}

function jsonFault(text) {
  try {
    JSON.parse(text);
    return null;
  } catch (error) {
    return error.message;
  }
}

// JSON goes into the body as it was typed: parsing it here would round long numbers and reorder keys.
function stateJson() {
  const text = $("state").value;
  return /^\s*[{[]/.test(text) && !jsonFault(text) ? text : JSON.stringify(text);
}

function questionFields(questions) {
  const fields = [["model", JSON.stringify(task.name)]];
  const json = questionsJson(questions);
  if (json !== questionsJson(questionsOf(task))) fields.push(["questions", json]);
  return fields;
}

function callBody() {
  const fields = [...questionFields(callQuestions()), ["images", JSON.stringify(picker.image ? [picker.image] : null)]];
  const state = stateJson();
  const isWholeEvent = task.fact_fields.length > 0 && JSON.parse(state).state !== undefined;
  if (!isWholeEvent) return objectOf([...fields, ["state", state]]);
  // The event's state and the fields of its facts become members of the call.
  return `${state.trimEnd().slice(0, -1)},${objectOf(fields).slice(1)}`;
}

const currentInput = () => task.fingerprint + callBody();

async function decide() {
  if (!canCall()) return;
  const input = currentInput();
  const body = callBody();
  if (new Blob([body]).size > served.max_body_bytes) {
    // The server would close the connection early, and the browser would then report no cause.
    throw new Mistake(`The call has more than the ${served.max_body_bytes} bytes that the server takes. Shorten the state.`);
  }
  const began = performance.now();
  const { text, headers } = await server.call("v1/systemone", body);
  showAnswers(parse(text), headers, performance.now() - began);
  answered = input;
  noteInput();
  $("result").scrollIntoView({ block: "nearest" });
}

async function download() {
  const { text } = await server.call("v1/task", objectOf(questionFields(editor.questions)));
  const href = URL.createObjectURL(new Blob([text], { type: "application/toml" }));
  element("a", { href, download: `${task.name}.toml` }).click();
  URL.revokeObjectURL(href);
}

// No button is disabled meanwhile, because that would take the keyboard's focus from it.
async function attempt(action) {
  if ($("ask").ariaBusy) return;
  if (!task) return say("problem", "The page isn't connected to the server yet.");
  say("problem");
  $("ask").ariaBusy = "true";
  try {
    check(editor.questions);
    await action();
  } catch (error) {
    showFailure(error);
  } finally {
    $("ask").ariaBusy = null;
  }
}

// Returns the server's refusal of a question as a mistake in the form.
function asMistake({ message, fieldPath, type }) {
  const index = editor.questions.findIndex(({ name }) => name === fieldPath[1]);
  if (index < 0) return new Mistake(message);
  const question = editor.questions[index];
  const blank = Object.values(question.outcomes).indexOf("");
  if (type === "unanswerable" && question.type === "noul" && blank >= 0) {
    return new Mistake(`In “${question.name}”, this model needs a description of both yes and no.`, index, blank);
  }
  return new Mistake(`In “${question.name}”: ${message}`, index);
}

function showFailure(error) {
  if (error.status === 401) return showTrouble(error);
  if (error instanceof CallError && error.fieldPath[0] === "questions") error = asMistake(error);
  if (error instanceof Mistake && error.question >= 0) {
    say("problem", `Question ${error.question + 1} has a mistake.`);
    return editor.pointAt(error.question, error.option, error.message);
  }
  const mayPass = error instanceof CallError && (error.status === 0 || error.status === 429 || error.status > 500);
  say("problem", mayPass ? `${error.message} Try again in ${error.retrySeconds} s.` : error.message);
  $("result").scrollIntoView({ block: "nearest" });
}

function useKey() {
  const key = $("key").value.trim();
  if (/^[!-~]*$/.test(key)) server.useKey(key);
  else say("status", "That is no API key: a key has no spaces, and only ASCII characters.");
}

on($("ask"), "submit", () => attempt(decide));
on($("download"), "click", () => attempt(download));
on($("login"), "submit", useKey);
on($("state"), "input", noteInput);
on($("task"), "change", () => {
  say("change");
  showTask(served.models[$("task").selectedIndex]);
});
on($("reset-questions"), "click", () => {
  say("change");
  editor.show(questionsOf(task));
  noteEdit();
  $("add").focus();
});
$("ask").addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    attempt(decide);
  }
});
$("state").value = state;
server.connect();
