// A question of the form is { name, type, instructions, options, outcomes }. Each option is { name, about }, and
// `outcomes` describes yes and no. It keeps all of them whatever its type, so that a change of type loses nothing.

import { entriesOf, objectOf } from "./json.js";

export const blankOption = () => ({ name: "", about: "" });

export function blankQuestion() {
  const options = [blankOption(), blankOption()];
  return { name: "", type: "choice", instructions: "", options, outcomes: { true: "", false: "" } };
}

export function questionsOf(task) {
  return entriesOf(task.questions).map(([name, { type, instructions, criteria }]) => {
    const question = { ...blankQuestion(), name, type, instructions };
    if (type === "noul") question.outcomes = { true: criteria?.true ?? "", false: criteria?.false ?? "" };
    else if (type === "score") question.options = criteria.map((name) => ({ name, about: "" }));
    else question.options = entriesOf(criteria).map(([name, about]) => ({ name, about: about ?? "" }));
    return question;
  });
}

const isUsed = (option) => (option.name + option.about).trim() !== "";

function criteriaJson({ type, options, outcomes }) {
  if (type === "noul") return JSON.stringify({ true: outcomes.true.trim() || null, false: outcomes.false.trim() || null });
  const used = options.filter(isUsed);
  if (type === "score") return JSON.stringify(used.map((level) => level.name.trim()));
  return objectOf(used.map(({ name, about }) => [name.trim(), JSON.stringify(about.trim() || null)]));
}

// Returns the questions as a call gives them, without the white space at the ends of their texts.
export function questionsJson(questions) {
  const jsonOf = (question) =>
    objectOf([
      ["type", JSON.stringify(question.type)],
      ["instructions", JSON.stringify(question.instructions.trim() || null)],
      ["criteria", criteriaJson(question)],
    ]);
  return objectOf(questions.map((question) => [question.name.trim(), jsonOf(question)]));
}

// `question` and `option` are the indexes of the field to fix, if there is one.
export class Mistake extends Error {
  constructor(message, question, option) {
    super(message);
    Object.assign(this, { question, option });
  }
}

// Throws the first Mistake. Repeated names must be found here, because in JSON the second replaces the first.
export function check(questions) {
  if (questions.length === 0) throw new Mistake("There is no question. Add one.");
  questions.forEach(({ name, type, options }, index) => {
    if (!name.trim()) throw new Mistake(`Question ${index + 1} has no name.`, index);
    const first = questions.findIndex((other) => other.name.trim() === name.trim());
    if (first < index) throw new Mistake(`Questions ${first + 1} and ${index + 1} are both named “${name}”.`, index);
    if (type === "noul") return;
    const word = type === "score" ? "level" : "option";
    options.forEach((option, row) => {
      if (!isUsed(option)) return;
      if (!option.name.trim()) throw new Mistake(`In “${name}”, ${word} ${row + 1} has no name.`, index, row);
      if (options.slice(0, row).some((other) => other.name.trim() === option.name.trim())) {
        throw new Mistake(`In “${name}”, the ${word} “${option.name}” is there twice.`, index, row);
      }
    });
    const count = options.filter(isUsed).length;
    if (type === "choice" && count === 0) throw new Mistake(`“${name}” has no options.`, index, 0);
    if (type === "score" && (count < 2 || count > 10)) throw new Mistake(`“${name}” needs 2 to 10 levels.`, index, 0);
  });
}
