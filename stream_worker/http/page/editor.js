// The form in which the questions are edited.

import { $, button, element } from "./dom.js";
import { blankOption, blankQuestion } from "./questions.js";

const TYPES = { choice: "Choice", noul: "Yes or no (noul)", score: "Score" };

export class Editor {
  questions = [];
  #onEdit;

  constructor(onEdit) {
    this.#onEdit = onEdit;
    $("add").onclick = () => {
      this.questions.push(blankQuestion());
      this.#rebuild(this.questions.length - 1);
    };
  }

  show(questions) {
    this.questions = questions;
    $("questions").replaceChildren(...questions.map((question, index) => this.#question(question, index)));
  }

  // Takes the user to the name of a question, or of one of its options, and says there what is wrong.
  pointAt(question, option, message) {
    this.#unmark();
    const field = this.#nameField(question, option);
    field.ariaInvalid = "true";
    field.parentElement.after(element("p", { className: "problem" }, message));
    field.focus();
  }

  #unmark() {
    for (const field of $("questions").querySelectorAll("[aria-invalid]")) field.ariaInvalid = null;
    for (const message of $("questions").querySelectorAll(".problem")) message.remove();
  }

  #nameField(question, option) {
    const box = $("questions").children[question];
    if (!box) return $("add");
    return box.querySelectorAll(".criterion input, .outcome textarea")[option] ?? box.querySelector("input");
  }

  // Shows the form anew after its shape has changed, with the focus near the change.
  #rebuild(question, option) {
    this.show(this.questions);
    this.#nameField(question, option).focus();
    this.#onEdit();
  }

  // Returns a field that edits `owner[property]`.
  #field(tag, owner, property, label) {
    const field = element(tag, { value: owner[property], placeholder: label, ariaLabel: label, rows: 1 });
    field.oninput = () => {
      owner[property] = field.value;
      this.#unmark();
      this.#onEdit();
    };
    return field;
  }

  #question(question, index) {
    const types = Object.entries(TYPES).map(([value, label]) => element("option", { value }, label));
    const type = element("select", { ariaLabel: "Type" }, ...types);
    type.value = question.type;
    type.onchange = () => {
      question.type = type.value;
      this.#rebuild(index);
      $("questions").children[index].querySelector("select").focus();
    };
    const remove = () => {
      this.questions.splice(index, 1);
      this.#rebuild(index);
    };
    const heading = [this.#field("input", question, "name", "Name"), type, removeButton("question", remove)];
    return element(
      "fieldset",
      { className: "question", ariaLabel: `Question ${index + 1}` },
      element("div", { className: "heading" }, ...heading),
      this.#field("textarea", question, "instructions", "Question"),
      ...(question.type === "noul" ? this.#outcomes(question) : this.#options(question, index)),
    );
  }

  #outcomes(question) {
    return Object.entries({ true: "yes", false: "no" }).map(([outcome, word]) => {
      const about = this.#field("textarea", question.outcomes, outcome, `What ${word} means`);
      return element("div", { className: "criterion outcome" }, word, about);
    });
  }

  #options(question, index) {
    const isScore = question.type === "score";
    const rows = question.options.map((option, position) => {
      const remove = () => {
        question.options.splice(position, 1);
        this.#rebuild(index, position);
      };
      if (isScore) {
        const level = this.#field("input", option, "name", "Level, from the lowest");
        return element("div", { className: "criterion level" }, level, removeButton("level", remove));
      }
      const fields = [this.#field("input", option, "name", "Option"), this.#field("textarea", option, "about", "Description")];
      return element("div", { className: "criterion" }, ...fields, removeButton("option", remove));
    });
    const add = () => {
      question.options.push(blankOption());
      this.#rebuild(index, question.options.length - 1);
    };
    return [...rows, button(isScore ? "Add a level" : "Add an option", add)];
  }
}

function removeButton(what, remove) {
  const label = `Remove this ${what}`;
  return button("×", remove, { ariaLabel: label, title: label });
}
