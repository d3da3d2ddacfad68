// The task view: live output, the status fields, children and a steering box.

import { arrange, closeButton, define, dialog, make, shadow, show } from "./dom.js";
import { Stream, feedAt, request } from "./feed.js";
import { Bar, RowList, StopButton } from "./rows.js";
import { countOf, isFinal, markOf, progressOf, timesOf } from "./wording.js";

const KEPT_CHARACTERS = 200000;
const MOST_RECEIPTS = 50;
// These are shown elsewhere in the view.
const UNLISTED = new Set(["description", "progress", "progress_preview", "last_line", "elapsed_seconds", "duration"]);

class Output {
  #settled = make("span");
  #line = make("span");
  #kept = 0;
  #stream = new Stream((name, data) => name === "output" && this.#take(data));
  element = make("pre.output", { tabindex: 0, role: "region", "aria-label": "Output" }, this.#settled, this.#line);

  follow(url) {
    this.#take({ reset: true, text: "", line: "" });
    this.element.dataset.empty = "Loading…";
    this.#stream.follow(url);
  }

  #take({ reset, text, line, end }) {
    const box = this.element;
    const atTheEnd = reset || box.scrollHeight - box.scrollTop - box.clientHeight < 30;
    if (reset) this.#settled.replaceChildren();
    if (text) this.#settled.append(text);
    this.#kept = (reset ? 0 : this.#kept) + text.length;
    while (this.#kept > KEPT_CHARACTERS && this.#settled.childNodes.length > 1) {
      this.#kept -= this.#settled.firstChild.length;
      this.#settled.firstChild.remove();
    }
    this.#line.textContent = line;
    box.dataset.empty = this.#kept || line ? "" : end ? "No output." : "No output yet.";
    if (atTheEnd) box.scrollTop = box.scrollHeight;
    if (end) this.#stream.follow(null);
  }
}

class Steering {
  #queued = new Map();
  #sending = false;
  #url;
  #message = make("textarea", { rows: 1, "aria-label": "Message", placeholder: "Send a message to this task",
    keydown: (event) => this.#onKey(event) });
  #mode = make("select", { "aria-label": "Mode" },
    make("option", { value: "advisory" }, "Advisory"), make("option", { value: "interrupt" }, "Interrupt"));
  #form = make("div.steer", {}, this.#message, this.#mode, make("button.send", { click: () => this.#send() }, "Send"));
  #why = make("p.hint");
  #failure = make("p.failure", { role: "alert" });
  #receipts = make("ul.receipts", { "aria-label": "Receipts", "aria-live": "polite" });
  element = make("div", {}, this.#form, this.#why, this.#failure, this.#receipts);

  constructor(onChange) {
    this.onChange = onChange;
  }

  get awaited() {
    return [...this.#queued.keys()].slice(0, MOST_RECEIPTS);
  }

  reset(url) {
    this.#url = url;
    this.#queued.clear();
    this.#receipts.replaceChildren();
    this.#message.value = "";
    show(this.#failure, "");
  }

  update(status, receipts) {
    const open = status.steerable && !isFinal(status);
    this.#form.hidden = !open && !this.#message.value;
    show(this.#why, !open && !isFinal(status) && "This task takes no messages: it was not launched as interactive.");
    for (const receipt of receipts) if (this.#queued.has(receipt.message_id)) this.#note(receipt);
  }

  #onKey(event) {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    this.#send();
  }

  async #send() {
    const [url, message] = [this.#url, this.#message.value];
    if (this.#sending || !message) return;
    this.#sending = true;
    try {
      const receipt = await request(url, { message, mode: this.#mode.value });
      if (url !== this.#url) return;
      // What was typed meanwhile stays, and so does a message that did not get through.
      if (receipt.state !== "undelivered" && this.#message.value.startsWith(message)) {
        this.#message.value = this.#message.value.slice(message.length);
      }
      const item = make("li", {}, make("span.sent", {}, message), make("span.mark"), make("span.hint"));
      this.#receipts.prepend(item);
      this.#queued.set(receipt.message_id, item);
      this.#note(receipt);
      show(this.#failure, "");
    } catch (error) {
      show(this.#failure, `Not sent. ${error.message}`);
    } finally {
      this.#sending = false;
    }
  }

  #note({ message_id, state, reason }) {
    const item = this.#queued.get(message_id);
    item.dataset.tone = { queued: "waiting", delivered: "good", undelivered: "bad" }[state];
    show(item.children[1], state);
    show(item.children[2], reason);
    if (state !== "queued") this.#queued.delete(message_id);
    this.onChange();
  }
}

class TaskView extends HTMLElement {
  #base;
  #id = null;
  #parentId;
  #fieldsByName = new Map();
  #title = make("h2", { id: "title" });
  #mark = make("span.mark");
  #stop = new StopButton(() => this.#base);
  #bar = new Bar();
  #count = make("span.count");
  #times = make("span.times");
  #parent = make("button.link", { click: () => this.open(this.#base, this.#parentId) }, "Parent task");
  #standing = make("div.standing", {}, this.#mark, this.#bar.element, this.#count, this.#times, this.#parent);
  #banner = make("p.banner", { role: "alert" });
  #error = make("p.failure");
  #output = new Output();
  #steering = new Steering(() => this.#subscribe());
  #children = new RowList(() => this.#base, (id) => this.open(this.#base, id));
  #family = make("section", {}, make("h3", {}, "Children"), this.#children.element);
  #fields = make("dl.fields");
  #body = make("div.scroller.columns", {},
    make("div.main", {},
      this.#standing, this.#error, this.#output.element, this.#steering.element, this.#family),
    make("section", {}, make("h3", {}, "Status"), this.#fields));
  #header = make("header", { tabindex: -1, autofocus: "" },
    make("span.dot"), this.#title, this.#stop.element, closeButton());
  #dialog = dialog("task", { "aria-labelledby": "title", close: () => this.#closed() },
    this.#header, this.#banner, this.#body);

  constructor() {
    super();
    shadow(this, this.#dialog);
  }

  open(base, id) {
    if (this.#base && this.#base !== base) feedAt(this.#base).want(this, null);
    [this.#base, this.#id] = [base, id];
    const url = `${base}/tasks/${encodeURIComponent(id)}`;
    this.#header.dataset.tone = this.#standing.dataset.tone = "waiting";
    show(this.#title, id);
    show(this.#mark, "loading");
    show(this.#banner, "");
    this.#stop.update(null);
    this.#body.classList.add("loading");
    this.#steering.reset(`${url}/steer`);
    this.#output.follow(`${url}/output`);
    this.#subscribe();
    if (!this.#dialog.open) this.#dialog.showModal();
    this.#header.focus();
    this.#announce();
  }

  receive(name, data) {
    if (name === "problem") show(this.#banner, `${data.message} Reconnecting…`);
    if (name !== "task" || data.task_id !== this.#id) return;
    show(this.#banner, data.error);
    if (data.status) return this.#render(data);
    show(this.#mark, "not found");
    this.#stop.update(null);
    this.#body.classList.add("loading");
    this.#output.follow(null);
  }

  #render({ status, children, receipts }) {
    const { tone, words } = markOf(status);
    this.#body.classList.remove("loading");
    this.#header.dataset.tone = this.#standing.dataset.tone = tone;
    show(this.#title, status.description);
    show(this.#mark, words || status.status);
    show(this.#count, countOf(progressOf(status)));
    show(this.#times, timesOf(status));
    show(this.#error, status.error);
    this.#bar.update(status);
    this.#stop.update(status);
    this.#parent.hidden = !(this.#parentId = status.parent_id);
    this.#family.hidden = !children.length;
    this.#children.update(children);
    this.#steering.update(status, receipts);
    const listed = Object.entries(status).filter(([name, value]) => !UNLISTED.has(name) && value !== null && value !== false);
    arrange(this.#fields, listed.map(([name, value]) => this.#field(name, value)));
  }

  #field(name, value) {
    if (!this.#fieldsByName.has(name)) this.#fieldsByName.set(name, make("div", {}, make("dt", {}, name), make("dd")));
    const field = this.#fieldsByName.get(name);
    const plain = typeof value === "object" ? JSON.stringify(value, null, 1) : String(value);
    const moment = name.endsWith("_at") && new Date(value).toLocaleString();
    show(field.lastChild, moment || (name.endsWith("_seconds") ? value.toFixed(0) : plain));
    return field;
  }

  #subscribe() {
    feedAt(this.#base).want(this, this.#id && { task: this.#id, receipts: this.#steering.awaited });
  }

  #closed() {
    if (this.#dialog.open) return;
    this.#id = null;
    this.#output.follow(null);
    this.#subscribe();
    this.#announce();
  }

  #announce() {
    this.dispatchEvent(new CustomEvent("taskqueue-view", { detail: { task_id: this.#id }, bubbles: true }));
  }
}

const defined = define("taskqueue-task", TaskView);
let view;

export async function openTask(base, id) {
  await defined;
  if (!view?.isConnected) view = document.body.appendChild(document.createElement("taskqueue-task"));
  view.open(base, id);
}
