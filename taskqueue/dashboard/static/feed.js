// Talking to the server: one event stream for all that a page shows, open only while the tab is visible.

const SILENCE_MS = 12000;
const SETTLE_MS = 60;
const EVENTS = ["sessions", "session", "task", "output", "problem", "beat"];

/** An absolute URL. fetch refuses one that holds a login, as a page's own address may. */
export function resolve(path, base = document.baseURI) {
  const url = new URL(path, base);
  url.username = url.password = "";
  return url.href;
}

export const DEFAULT_BASE = resolve("..", import.meta.url).replace(/\/$/, "");

export async function request(url, body) {
  const post = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(url, body && post).catch(() => {
    throw new Error("The server cannot be reached.");
  });
  if (response.ok) return response.json();
  const plain = response.headers.get("Content-Type")?.startsWith("text/plain");
  throw new Error(plain ? await response.text() : `The server answered ${response.status}.`);
}

/** An EventSource that also reconnects after an error status or a silence. `receive` gets a name and data. */
export class Stream {
  #url = null;
  #source;
  #timer;
  #failures = 0;
  #receive;

  constructor(receive) {
    this.#receive = receive;
    document.addEventListener("visibilitychange", () => this.#connect());
  }

  follow(url) {
    this.#url = url;
    this.#connect();
  }

  #connect() {
    this.#source?.close();
    clearTimeout(this.#timer);
    if (!this.#url || document.hidden) return;
    this.#source = new EventSource(this.#url);
    this.#source.onerror = () => this.#fail();
    for (const name of EVENTS) {
      this.#source.addEventListener(name, (event) => {
        this.#failures = 0;
        this.#expectMore();
        this.#receive(name, JSON.parse(event.data));
      });
    }
    this.#expectMore();
  }

  #expectMore() {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#fail(), SILENCE_MS);
  }

  #fail() {
    this.#source.close();
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#connect(), Math.min(500 * 2 ** this.#failures++, 4000));
    this.#receive("problem", { message: "The server cannot be reached." });
  }
}

/** Merges what its listeners want into one request, since a browser keeps only six connections to a host. */
class Feed {
  #base;
  #wishes = new Map();
  #timer;
  #stream = new Stream((name, data) => {
    for (const listener of [...this.#wishes.keys()]) listener.receive(name, data);
  });

  constructor(base) {
    this.#base = base;
  }

  /** `wish` has `sessions`, or `session` and `rows`, or `task` and `receipts`. Null withdraws the listener. */
  want(listener, wish) {
    if (JSON.stringify(wish) === JSON.stringify(this.#wishes.get(listener) ?? null)) return;
    if (wish) this.#wishes.set(listener, wish);
    else this.#wishes.delete(listener);
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#stream.follow(this.#url()), SETTLE_MS);
  }

  #url() {
    const query = new URLSearchParams();
    const strips = new Map();
    for (const wish of this.#wishes.values()) {
      if (wish.sessions) query.set("sessions", wish.sessions);
      if (wish.session) strips.set(wish.session, Math.max(wish.rows, strips.get(wish.session) ?? 0));
      if (wish.task) query.set("task", wish.task);
      for (const id of wish.receipts ?? []) query.append("receipt", id);
    }
    for (const [session, rows] of strips) {
      query.append("session", session);
      query.append("rows", rows);
    }
    return this.#wishes.size ? `${this.#base}/feed?${query}` : null;
  }
}

const feeds = new Map();

export function feedAt(base) {
  if (!feeds.has(base)) feeds.set(base, new Feed(base));
  return feeds.get(base);
}
