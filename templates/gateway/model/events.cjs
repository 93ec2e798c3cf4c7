// Splits the body of a provider's answer into JSON events as it arrives.
//
// A body is a stream of server-sent events, one JSON object, or an array of objects. A piece of it may end anywhere,
// even inside a number or a character.
"use strict";

const { StringDecoder } = require("node:string_decoder");

/** The most characters of one event that are held. A longer event is not read. */
const MAX_EVENT_LENGTH = 16 << 20;

/** Finds the `data` of each server-sent event. */
class EventStream {
  #line = "";
  #data = "";
  #endedInReturn = false;

  /** @param {(text: string) => void} onText */
  constructor(onText) {
    this.onText = onText;
  }

  /** @param {string} text */
  write(text) {
    const rest = this.#endedInReturn && text.startsWith("\n") ? text.slice(1) : text;
    this.#endedInReturn = text.endsWith("\r");
    const pieces = rest.split(/\r\n|\r|\n/);
    for (const [index, piece] of pieces.entries()) {
      if (this.#line.length < MAX_EVENT_LENGTH) this.#line += piece;
      if (index < pieces.length - 1) this.#endLine();
    }
  }

  end() {
    this.#endLine();
    this.#endEvent();
  }

  #endLine() {
    const line = this.#line;
    this.#line = "";
    if (line === "") {
      this.#endEvent();
    } else if (line.startsWith("data:") && this.#data.length < MAX_EVENT_LENGTH) {
      this.#data += `${line.slice("data:".length)}\n`;
    }
  }

  #endEvent() {
    if (this.#data !== "") this.onText(this.#data);
    this.#data = "";
  }
}

/** Finds each outermost object in JSON text, so that an array that is cut off still gives its whole elements. */
class ObjectSequence {
  #object = "";
  #depth = 0;
  #isInString = false;
  #isEscaped = false;

  /** @param {(text: string) => void} onText */
  constructor(onText) {
    this.onText = onText;
  }

  /** @param {string} text */
  write(text) {
    let start = 0;
    for (let index = 0; index < text.length; index += 1) {
      const character = text[index];
      if (this.#isInString) {
        this.#isInString = this.#isEscaped || character !== '"';
        this.#isEscaped = !this.#isEscaped && character === "\\";
      } else if (character === '"') {
        this.#isInString = true;
      } else if (character === "{") {
        if (this.#depth === 0) start = index;
        this.#depth += 1;
      } else if (character === "}" && this.#depth > 0) {
        this.#depth -= 1;
        if (this.#depth === 0) {
          this.onText(this.#object + text.slice(start, index + 1));
          this.#object = "";
        }
      }
    }
    if (this.#depth > 0 && this.#object.length < MAX_EVENT_LENGTH) this.#object += text.slice(start);
  }

  end() {}
}

/** Takes the pieces of a body, and calls `onEvent` with each JSON object in it. */
class EventReader {
  #decoder = new StringDecoder("utf8");
  /** @type {EventStream | ObjectSequence | null} */
  #splitter = null;

  /** @param {(event: any) => void} onEvent */
  constructor(onEvent) {
    this.onEvent = onEvent;
  }

  /** @param {Buffer} bytes */
  write(bytes) {
    let text = this.#decoder.write(bytes);
    if (this.#splitter === null) {
      text = text.trimStart();
      if (text === "") return;
      // The first character tells the kinds apart. Servers that copy an API do not all set the right content type.
      const Splitter = /^[{[]/.test(text) ? ObjectSequence : EventStream;
      this.#splitter = new Splitter((json) => {
        const event = parseObject(json);
        if (event !== null) this.onEvent(event);
      });
    }
    if (text !== "") this.#splitter.write(text);
  }

  end() {
    this.#splitter?.end();
  }
}

/**
 * The object that `text` holds as JSON, or null if it holds anything else.
 * @param {string} text
 * @returns {any}
 */
function parseObject(text) {
  try {
    const value = JSON.parse(text);
    return typeof value === "object" && !Array.isArray(value) ? value : null;
  } catch {
    return null;
  }
}

module.exports = { EventReader, parseObject };
