// The page's own stream. The server keeps none, so each call sends the earlier pastes that the new one depends on.

export class Stream {
  pastes = [];
  events = 0;
  #questions = null; // those with which the last paste was judged

  // Returns the pastes to send for a new one. The same paste with other questions is judged again, and not added.
  with(paste, questions) {
    const last = this.pastes.at(-1);
    const isRepeat = last?.text === paste.text && last?.image === paste.image && questions !== this.#questions;
    return [...(isRepeat ? this.pastes.slice(0, -1) : this.pastes), paste];
  }

  note(sent, questions, reply) {
    this.pastes = reply.is_remembered ? sent : sent.slice(0, -1);
    if (reply.is_remembered) this.events = reply.stream_events;
    this.#questions = questions;
  }
}
