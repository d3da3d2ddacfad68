// The "Background work" page: a card for each session.

import { arrange, make, show } from "./dom.js";
import { DEFAULT_BASE, feedAt } from "./feed.js";
import "./finished.js";
import "./strip.js";
import { openTask } from "./task.js";
import { finishedIn, number, plural, totalsOf } from "./wording.js";

const PAGE = 50;
const MOST_SESSIONS = 5000;
// In the order of the page: what needs a person comes first.
const ACTIVITIES = { waiting_for_user: "Waiting for you", working: "Working", done: "Done", idle: "Idle" };
const RANKS = Object.keys(ACTIVITIES);

const byId = (id) => document.getElementById(id);

class Card {
  #finishedCount = 0;
  #dot = make("span.activity-dot", { "aria-hidden": true });
  #activity = make("span.activity");
  #notes = make("span.notes");
  #summary = make("summary");

  constructor(name) {
    this.name = name;
    this.finished = make("taskqueue-finished", { session: name });
    this.history = make("details", { hidden: "", toggle: () => this.history.open && this.finished.refresh(true) },
      this.#summary, this.finished);
    this.element = make("section.session", { "aria-label": `Session ${name}` },
      make("header", {}, this.#dot, make("h2", { title: name }, name), this.#activity, this.#notes),
      make("taskqueue-strip", { session: name, "taskqueue-update": (event) => this.#count(event.detail.counts) }),
      this.history);
  }

  update(session) {
    const rank = RANKS.indexOf(session.activity);
    this.rank = session.services ? Math.min(rank, RANKS.indexOf("working")) : rank;
    this.element.dataset.activity = session.activity;
    show(this.#activity, ACTIVITIES[session.activity]);
    const notes = [session.unread && plural(session.unread, "unread notice"), session.ended && "ended"];
    show(this.#notes, notes.filter(Boolean).join(" · "));
  }

  #count(counts) {
    const total = finishedIn(counts);
    const failed = counts.error + counts.timed_out;
    this.history.hidden = !total;
    show(this.#summary, `${number(total)} finished${failed ? `, ${number(failed)} failed` : ""}`);
    if (total !== this.#finishedCount && this.history.open) this.finished.refresh(false);
    this.#finishedCount = total;
  }
}

class Page {
  #cards = new Map();
  #limit = PAGE;
  #latest = null;

  constructor() {
    byId("filter").addEventListener("input", () => this.#latest && this.#render());
    byId("more").addEventListener("click", () => this.#ask(Math.min(2 * this.#limit, MOST_SESSIONS)));
    this.#ask(PAGE);
  }

  receive(name, data) {
    if (name !== "problem" && name !== "sessions") return;
    byId("loading").hidden = true;
    const stale = this.#latest ? " What you see may be out of date." : "";
    show(byId("problem"), name === "problem" && `Disconnected. ${data.message}${stale} Reconnecting…`);
    if (name === "problem") return;
    this.#latest = data;
    this.#render();
  }

  #ask(limit) {
    feedAt(DEFAULT_BASE).want(this, { sessions: (this.#limit = limit) });
  }

  #render() {
    const { sessions, more, counts } = this.#latest;
    const list = byId("sessions");
    const places = new Map([...list.children].map((element, place) => [element, place]));
    const filter = byId("filter").value.trim().toLowerCase();
    const cards = new Map();
    for (const session of sessions) {
      cards.set(session.session_id, this.#cards.get(session.session_id) ?? new Card(session.session_id));
      cards.get(session.session_id).update(session);
    }
    // Cards hold still while someone is using them.
    const inUse = list.matches(":hover") || list.querySelector("[open]:not(details), :focus-within");
    if (inUse) for (const [name, card] of this.#cards) if (card.element.querySelector("[open]")) cards.set(name, card);
    this.#cards = cards;
    const shown = [...cards.values()].filter((card) => card.name.toLowerCase().includes(filter));
    const placeOf = (card) => places.get(card.element) ?? (inUse ? places.size : -1);
    shown.sort((a, b) => (inUse ? 0 : a.rank - b.rank) || placeOf(a) - placeOf(b));
    arrange(list, shown.map((card) => card.element));
    byId("totals").textContent = totalsOf(counts) || "No tasks";
    byId("empty").hidden = sessions.length > 0;
    byId("filter").hidden = !sessions.length;
    byId("unmatched").hidden = !sessions.length || shown.length > 0;
    byId("more").hidden = !more || this.#limit >= MOST_SESSIONS;
  }
}

function openLinkedTask() {
  if (/^#bg_\w+$/.test(location.hash)) openTask(DEFAULT_BASE, location.hash.slice(1));
}

new Page();
addEventListener("hashchange", openLinkedTask);
addEventListener("taskqueue-view", ({ detail: { task_id } }) => {
  history.replaceState(null, "", location.href.split("#")[0] + (task_id ? `#${task_id}` : ""));
});
openLinkedTask();
