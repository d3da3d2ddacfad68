// A session's finished tasks, newest first, a page at a time.

import { define, make, shadow, show } from "./dom.js";
import { DEFAULT_BASE, request } from "./feed.js";
import { RowList } from "./rows.js";
import { openTask } from "./task.js";

class Finished extends HTMLElement {
  #tasks = [];
  #paged = false;
  #requests = 0;
  #rows = new RowList(() => DEFAULT_BASE, (id) => openTask(DEFAULT_BASE, id));
  #more = make("button.more", { hidden: "", click: () => this.#load(this.#tasks.at(-1).task_id) }, "Show older");
  #failure = make("p.failure", { role: "alert", hidden: "" });

  constructor() {
    super();
    shadow(this, this.#rows.element, this.#failure, this.#more);
  }

  /** Leaves alone a reader who has gone on to older pages, unless told to start over. */
  refresh(startOver) {
    if (startOver || !this.#paged) this.#load();
  }

  async #load(before) {
    const mine = ++this.#requests;
    const query = new URLSearchParams({ session: this.getAttribute("session"), ...(before && { before }) });
    this.#paged = Boolean(before);
    try {
      const { tasks, more } = await request(`${DEFAULT_BASE}/finished?${query}`);
      if (mine !== this.#requests) return;
      this.#rows.update((this.#tasks = before ? [...this.#tasks, ...tasks] : tasks));
      this.#more.hidden = !more;
      show(this.#failure, "");
    } catch (error) {
      show(this.#failure, error.message);
    }
  }
}

define("taskqueue-finished", Finished);
