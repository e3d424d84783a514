// What stays with the tab, through a reload and Back: the text, the chosen task and the edited questions.

const STORAGE_KEY = "riparian-2"; // The number is the version of what is stored.

export class Drafts {
  text = "";
  lastTask = null; // its name and fingerprint
  #edits = new Map(); // by a task's name, its edited questions and the names of its own

  constructor() {
    try {
      const { text, lastTask, edits } = JSON.parse(sessionStorage.getItem(STORAGE_KEY));
      Object.assign(this, { text, lastTask });
      this.#edits = new Map(edits);
    } catch {
      // Nothing is stored yet, or the browser allows no storage.
    }
  }

  // A server may later have an unrelated task of the same name. That one has none of the questions that were edited.
  questionsFor(task) {
    const draft = this.#edits.get(task.name);
    return draft?.ownNames.some((name) => Object.hasOwn(task.questions, name)) ? draft.questions : undefined;
  }

  // `questions` is null if they are the task's own.
  keep(task, text, questions) {
    this.text = text;
    if (task) {
      this.lastTask = { name: task.name, fingerprint: task.fingerprint };
      if (questions) this.#edits.set(task.name, { questions, ownNames: Object.keys(task.questions) });
      else this.#edits.delete(task.name);
    }
    try {
      sessionStorage.setItem(STORAGE_KEY, JSON.stringify({ text, lastTask: this.lastTask, edits: [...this.#edits] }));
    } catch {
      // The browser allows no storage, or it is full. The page works without it.
    }
  }
}
