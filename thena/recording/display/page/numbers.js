// The numbers in a record, which start again when a run is resumed.

const MEDIA = ["images", "files"];

/** Turns them into indexes in a report's tables. */
class Numbers {
  threads = new Map();
  histories = [];
  /** A record holds a picture or a document once. After that, a message has its number here. */
  media = [];

  constructor(report) {
    this.report = report;
    [this.firstMessage, this.firstTools] = [report.messages.length, report.tools.length];
  }

  add({ messages = [], tools = [], histories = [] }, chat) {
    const index = (number) => this.firstMessage + number;
    for (const message of messages) {
      for (const table of MEDIA) message[table] &&= message[table].map(this.placeIn(table));
      this.report.messages.push(message);
    }
    for (const list of tools) this.report.tools.push(list);
    for (const { system, thread, base, keeps, adds } of histories) {
      const edit = { system: system.map(index), keeps, adds: adds.map(index) };
      edit.base = this.threads.get(base);
      this.threads.set(thread, edit);
      this.histories.push(edit);
    }
    for (const call of [chat, ...(chat.plugin_tries ?? [])]) {
      for (const form of ["reply", "received"]) if (form in call) call[form] = index(call[form]);
      for (const request of [call.request, call.sent].filter(Boolean)) {
        request.messages = this.histories[request.messages];
        request.tools += this.firstTools;
      }
    }
  }

  placeIn(table) {
    return (part) => {
      if (typeof part === "number") return this.media[part];
      this.media.push((this.report[table] ??= []).push(part) - 1);
      return this.media.at(-1);
    };
  }
}
