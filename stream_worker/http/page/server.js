// Talks to the server: single calls, and the socket that brings its tasks and its decisions.

import { parse } from "./json.js";

const RETRY_SECONDS = 2;
const PATIENCE_SECONDS = 120; // The server itself gives up after 30, unless it is told otherwise.
const PING_SECONDS = 5; // A server that sends nothing from one ping to the next counts as lost.
const LONGEST_RETRY_SECONDS = 30;

// `status` is 0 if no reply came. `fieldPath` leads to the field at fault, and `type` is the server's name for the fault.
export class CallError extends Error {
  constructor(message, status, fieldPath = [], type = "", retrySeconds = RETRY_SECONDS) {
    super(message);
    Object.assign(this, { status, fieldPath, type, retrySeconds });
  }
}

export class Server {
  #key = "";
  #socket = null;
  #timer = null;
  #failures = 0;
  #pinger = null;
  #listener;

  // The listener has `onTasks(list)`, `onDecision(decision)`, `onLive(isConnected)` and `onTrouble(callError)`.
  constructor(listener) {
    this.#listener = listener;
  }

  useKey(key) {
    this.#key = key;
    this.#failures = 0;
    this.connect();
  }

  async text(path, body, seconds) {
    return (await this.file(path, body, seconds)).text();
  }

  // Returns the response as a Blob. Throws CallError.
  async file(path, body, seconds = PATIENCE_SECONDS) {
    const headers = { "Content-Type": "application/json", Accept: "application/zip, */*" };
    if (this.#key) headers.Authorization = `Bearer ${this.#key}`;
    let response, content;
    try {
      const signal = AbortSignal.timeout(1000 * seconds);
      response = await fetch(path, { method: body ? "POST" : "GET", headers, body, signal });
      content = await response.blob();
    } catch {
      throw new CallError("The server can't be reached. Check that it is running.", 0);
    }
    if (!response.ok) throw this.#refusal(response, await content.text());
    return content;
  }

  #refusal({ status, headers }, text) {
    if (status === 401) {
      const cause = this.#key ? "This API key is not valid, or has been revoked." : "This server needs an API key.";
      return new CallError(`${cause} Enter one to go on.`, status);
    }
    if (!headers.get("Content-Type")?.startsWith("application/json") || !text.startsWith('{"detail":')) {
      return new CallError(`The server can't be reached: something in front of it answered ${status}.`, status);
    }
    const [{ loc, msg, type }] = JSON.parse(text).detail;
    const message = `${msg[0].toUpperCase()}${msg.slice(1).replace(/\.$/, "")}.`;
    return new CallError(message, status, loc.slice(1), type, Number(headers.get("Retry-After")) || RETRY_SECONDS);
  }

  // Opens the socket, and opens it again whenever it is lost.
  connect() {
    clearTimeout(this.#timer);
    this.#socket?.close();
    const address = new URL("v1/live?tasks", location.href.replace(/^http/, "ws"));
    // A browser can't set Authorization on a WebSocket, so the key goes as a subprotocol.
    const encodedKey = btoa(this.#key).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
    const socket = new WebSocket(address, this.#key ? ["riparian", `bearer.${encodedKey}`] : ["riparian"]);
    this.#socket = socket;
    let hasSpoken = true;
    clearInterval(this.#pinger);
    this.#pinger = setInterval(() => {
      if (!hasSpoken) return this.#recover(socket);
      hasSpoken = false;
      if (socket.readyState === WebSocket.OPEN) socket.send("ping");
    }, 1000 * PING_SECONDS);
    socket.onopen = () => {
      this.#failures = 0;
      this.#listener.onLive(true);
    };
    socket.onmessage = ({ data }) => {
      hasSpoken = true;
      const message = parse(data);
      if (message.models) this.#listener.onTasks(message);
      else if (!message.pong) this.#listener.onDecision(message);
    };
    socket.onclose = () => {
      if (socket === this.#socket) this.#recover(socket);
    };
  }

  // A browser doesn't say why a socket failed, so a plain call finds out. Where no socket gets through, as behind some
  // proxies, that call also keeps the tasks current.
  async #recover(socket) {
    clearInterval(this.#pinger);
    socket.onopen = socket.onmessage = socket.onclose = null; // A frozen server doesn't even answer a close.
    socket.close();
    this.#listener.onLive(false);
    const outcome = await this.text("v1/models", undefined, PING_SECONDS).catch((error) => error);
    if (socket !== this.#socket) return;
    let seconds;
    if (outcome instanceof CallError) {
      this.#listener.onTrouble(outcome);
      if (outcome.status === 401) return;
      seconds = outcome.retrySeconds;
    } else {
      this.#listener.onTasks(parse(outcome));
      seconds = Math.min(LONGEST_RETRY_SECONDS, RETRY_SECONDS * 2 ** this.#failures++);
    }
    this.#timer = setTimeout(() => this.connect(), 1000 * seconds);
  }
}
