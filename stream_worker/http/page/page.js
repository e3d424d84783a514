// Ties the page together: the served tasks, the user's input, and the calls that are made with it.

import { showDecision } from "./answers.js";
import { $, element, on, say } from "./dom.js";
import { Drafts } from "./drafts.js";
import { Editor } from "./editor.js";
import { objectOf, parse } from "./json.js";
import { Picker } from "./picker.js";
import { check, Mistake, questionsJson, questionsOf } from "./questions.js";
import { clearResults, showResults, showStreamLength } from "./results.js";
import { CallError, Server } from "./server.js";
import { Stream } from "./stream.js";

const EDIT_PAUSE_MS = 400; // after which the server is asked what an edit costs

let served = null; // what /v1/models answers
let task = null; // the chosen one of those
let stream = new Stream();
let isLive = false; // whether the socket is open
let answered = null; // the input of the answers on show
let isConnectionProblem = false; // whether the problem on show ends when the server is back
let editTimer = null;

const pending = new Set(); // the actions that wait for the server
const drafts = new Drafts();
const editor = new Editor(noteEdit);
const picker = new Picker(noteInput);
const server = new Server({ onTasks: showTasks, onDecision: showDecision, onLive: showLive, onTrouble: showTrouble });

function showTasks(list) {
  served = list;
  showLive(isLive);
  if (isConnectionProblem) say("problem");
  $("download").hidden = !list.is_admin;
  $("download-hint").hidden = list.is_admin;
  $("ask").hidden = list.models.length === 0;
  if (list.models.length === 0) {
    say("status", "This key may use no task of this server. Enter another to go on.");
    $("task-box").hidden = true;
    $("login").hidden = false;
    return;
  }
  const before = task ?? drafts.lastTask;
  const chosen = list.models.find(({ name }) => name === before?.name) ?? list.models[0];
  say("status");
  $("login").hidden = true;
  $("task").replaceChildren(...list.models.map(({ name }) => element("option", { value: name }, name)));
  if (before && before.fingerprint !== chosen.fingerprint) {
    const edits = drafts.questionsFor(chosen) ? " The questions below are still your edited ones." : "";
    say("change", `The server's task has changed. It is now “${chosen.name}”, version ${chosen.version}.${edits}`);
  }
  showTask(chosen);
}

function showTask(chosen) {
  if (chosen.fingerprint !== task?.fingerprint) {
    editor.show(drafts.questionsFor(chosen) ?? questionsOf(chosen));
    beginAgain(chosen.name !== task?.name);
  }
  task = chosen;
  $("task").value = task.name;
  $("version").textContent = `version ${task.version}`;
  $("task-box").hidden = $("editor").hidden = false;
  $("encoder-hint").hidden = task.reads_instructions;
  $("sample").hidden = !task.sample;
  picker.suit(task, served.max_body_bytes);
  noteEdit();
}

function beginAgain(clearsAnswers) {
  stream = new Stream();
  showStreamLength(0, false);
  if (!clearsAnswers) return;
  answered = null;
  say("problem");
  clearResults();
}

function showLive(isConnected) {
  isLive = isConnected;
  if (!isConnected) $("connection").textContent = "not connected";
  else if (!served) $("connection").textContent = "connected";
  else if (served.is_admin) $("connection").textContent = "every decision that this process makes";
  else $("connection").textContent = "this key's own decisions. Seeing others' needs the role admin.";
}

function showTrouble(error) {
  if (error.status !== 401) return say("status", `${error.message} This page tries again in ${error.retrySeconds} s.`);
  say("status", error.message);
  $("login").hidden = false;
  // A key may be revoked at any moment, and what is being typed then must not land in its field.
  if (document.activeElement === document.body) $("key").focus();
}

// Returns the questions as a call gives them, or null if they are the task's own.
function editedQuestions() {
  const json = questionsJson(editor.questions);
  return json === questionsJson(questionsOf(task)) ? null : json;
}

function callBody(pastes = []) {
  const questions = editedQuestions();
  const fields = [["model", JSON.stringify(task.name)], ["pastes", JSON.stringify(pastes)]];
  return objectOf(questions ? [...fields, ["questions", questions]] : fields);
}

function noteEdit() {
  const isEdited = editedQuestions() !== null;
  $("reset-questions").hidden = !isEdited;
  clearTimeout(editTimer);
  if (isEdited) editTimer = setTimeout(askForLosses, EDIT_PAUSE_MS);
  else showLosses([]);
  noteInput();
}

function showLosses(losses) {
  say("unfitted", ...losses.map((loss) => `${loss} `));
}

async function askForLosses() {
  const body = callBody();
  try {
    check(editor.questions);
    const reply = parse(await server.text("v1/try", body));
    if (body === callBody()) showLosses(reply.losses);
  } catch {
    // A question that is half written has its mistakes, which deciding will name.
  }
}

const currentPaste = () => ({ text: $("state").value, image: picker.image });
const currentInput = () => task.fingerprint + callBody([currentPaste()]);

function noteInput() {
  const isOutdated = answered !== null && answered !== currentInput();
  $("outdated").hidden = !isOutdated;
  $("answers").classList.toggle("outdated", isOutdated);
  drafts.keep(task, $("state").value, task && editedQuestions() && editor.questions);
}

async function decide() {
  const [input, questions, { name }, ownStream] = [currentInput(), editedQuestions(), task, stream];
  const pastes = stream.with(currentPaste(), questions);
  const body = callBody(pastes);
  if (new Blob([body]).size > served.max_body_bytes) {
    // The server would close the connection early, and the browser would then report no cause.
    const advice = pastes.length > 1 ? "Begin again" : "Paste less";
    throw new Mistake(`The stream has more than the ${served.max_body_bytes} bytes that the server takes. ${advice}.`);
  }
  const began = performance.now();
  const reply = parse(await server.text("v1/try", body));
  if (ownStream !== stream) return; // The user has begun again, or the task has changed.
  stream.note(pastes, questions, reply);
  showResults(reply, name, performance.now() - began);
  showStreamLength(stream.events, stream.pastes.length > 0);
  showLosses(reply.losses);
  answered = input;
  noteInput();
  $("result").scrollIntoView({ block: "nearest" });
}

async function download() {
  const file = await server.file("v1/task", callBody());
  const href = URL.createObjectURL(file);
  element("a", { href, download: `${task.name}.${file.type === "application/zip" ? "zip" : "toml"}` }).click();
  URL.revokeObjectURL(href);
}

// No button is disabled meanwhile, because that would take the keyboard's focus from it.
async function attempt(action) {
  if (pending.has(action)) return;
  isConnectionProblem = !task;
  if (!task) return say("problem", "The page isn't connected to the server yet.");
  say("problem");
  pending.add(action);
  $("ask").ariaBusy = "true";
  try {
    check(editor.questions);
    await action();
  } catch (error) {
    showFailure(error);
  } finally {
    pending.delete(action);
    if (pending.size === 0) $("ask").ariaBusy = null;
  }
}

// Returns the server's refusal of a question as a mistake in the form.
function asMistake({ message, fieldPath, type }) {
  const index = editor.questions.findIndex(({ name }) => name.trim() === fieldPath[1]);
  if (index < 0) return new Mistake(message);
  const question = editor.questions[index];
  const blank = Object.values(question.outcomes).indexOf("");
  if (type === "unanswerable" && question.type === "noul" && blank >= 0 && message.includes("yes and no")) {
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
  isConnectionProblem = error instanceof CallError && (error.status === 0 || error.status > 500);
  const mayPass = isConnectionProblem || error.status === 429;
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
on($("sample"), "click", () => {
  beginAgain(false); // An earlier header or the same id would get in the sample's way.
  $("state").value = task.sample;
  noteInput();
});
on($("begin-again"), "click", () => {
  beginAgain(true);
  noteInput();
  $("state").focus();
});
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
$("state").value = drafts.text;
server.connect();
