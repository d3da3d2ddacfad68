// A task as a row, and the parts that rows share with the strip and the task view.

import { arrange, make, show } from "./dom.js";
import { request } from "./feed.js";
import { countOf, isFinal, markOf, progressOf, timesOf } from "./wording.js";

export class Bar {
  #fill = make("span.fill");
  element = make("span.bar", { role: "progressbar", "aria-valuemin": 0, "aria-valuemax": 100 }, this.#fill);

  update(task) {
    const progress = task && progressOf(task);
    this.element.hidden = !progress;
    if (!progress) return;
    const percent = Math.min(Math.max(progress.fraction, 0), 1) * 100;
    this.#fill.style.width = `${percent}%`;
    this.element.setAttribute("aria-label", task.description);
    this.element.setAttribute("aria-valuenow", Math.floor(percent + 1e-9));
    this.element.setAttribute("aria-valuetext", countOf(progress));
  }
}

export class StopButton {
  #task;
  #asked;
  #failure = make("span.failure", { role: "alert", hidden: "" });
  #button = make("button.stop", { click: () => this.#stop() }, "Stop");
  element = make("span.stopping", {}, this.#failure, this.#button);

  constructor(baseOf) {
    this.baseOf = baseOf;
  }

  update(task) {
    if (task?.task_id !== this.#task?.task_id) show(this.#failure, "");
    this.#task = task;
    this.element.hidden = !task || isFinal(task);
    if (this.element.hidden) return;
    const stopping = task.status === "cancelling" || this.#asked === task.task_id;
    // Not `disabled`, which would drop the keyboard's focus.
    this.#button.setAttribute("aria-disabled", stopping);
    this.#button.setAttribute("aria-label", `Stop ${task.description}`);
  }

  async #stop() {
    if (this.#button.getAttribute("aria-disabled") === "true") return;
    this.#asked = this.#task.task_id;
    show(this.#failure, "");
    this.update(this.#task);
    try {
      await request(`${this.baseOf()}/tasks/${encodeURIComponent(this.#asked)}/stop`, {});
    } catch (error) {
      this.#asked = null;
      show(this.#failure, `Not stopped. ${error.message}`);
      this.update(this.#task);
    }
  }
}

class Row {
  #bar = new Bar();
  #label = make("span.label");
  #mark = make("span.mark");
  #count = make("span.count");
  #times = make("span.times");
  #line = make("span.line");
  #opener;
  #stop;

  constructor(id, baseOf, open) {
    this.#stop = new StopButton(baseOf);
    this.#opener = make("button.open", { click: () => open(id) }, make("span.dot"), this.#label, this.#mark);
    const meter = make("span.meter", {}, this.#bar.element, this.#count);
    this.element = make("li.row", {}, this.#opener, meter, this.#line, this.#times, this.#stop.element);
  }

  update(task) {
    const { tone, words } = markOf(task);
    this.element.dataset.tone = tone;
    this.element.style.setProperty("--depth", Math.min(task.depth ?? 0, 5));
    this.#opener.title = task.description;
    show(this.#label, task.description);
    show(this.#mark, words);
    show(this.#count, countOf(progressOf(task)));
    const ended = task.completed_at && new Date(task.completed_at);
    const when = ended && ended.toLocaleString([], { month: "short", day: "numeric", hour: "numeric", minute: "2-digit" });
    show(this.#times, [timesOf(task), when].filter(Boolean).join(" · "));
    show(this.#line, task.last_line);
    this.#bar.update(task);
    if (isFinal(task) && this.#stop.element.matches(":focus-within")) this.#opener.focus();
    this.#stop.update(task);
  }
}

export class RowList {
  #rows = new Map();
  element = make("ul.rows");

  /** `baseOf` gives the feed's address, and `open` is called with the id of a row that is chosen. */
  constructor(baseOf, open) {
    this.newRow = (id) => new Row(id, baseOf, open);
  }

  update(tasks) {
    const rows = new Map();
    for (const task of tasks) {
      rows.set(task.task_id, this.#rows.get(task.task_id) ?? this.newRow(task.task_id));
      rows.get(task.task_id).update(task);
    }
    this.#rows = rows;
    arrange(this.element, [...rows.values()].map((row) => row.element));
  }
}
