// The standard streams. Every message passes through them, so the usual cases skip the machinery of Node's streams.

import { runtime } from "./runtime.js";

function finish(stream, fd) {
  return Object.assign(stream, { fd, ref: () => stream, unref: () => stream });
}

/** `ended` is called as the input ends, and `fail` with whatever a listener throws. */
export function input(host, ended, fail) {
  const stream = new (runtime("stream").Readable)({ read: () => void pump().catch(fail) });
  const state = stream._readableState;

  async function pump() {
    let bytes;
    while ((bytes = await host.read_input()).length > 0) {
      const chunk = Buffer.from(bytes.buffer);
      const isDirect = state.flowing && state.length === 0 && !state.decoder && stream.listenerCount("data") > 0;
      if (!isDirect) return void stream.push(chunk);
      try {
        stream.emit("data", chunk);
      } catch (error) {
        fail(error);
      }
    }
    ended();
    stream.push(null);
  }

  return finish(stream, 0);
}

/** `send` takes bytes or text, and has written them when it returns. */
export function output(send, fd) {
  const { Writable } = runtime("stream");
  const stream = new Writable({
    write(bytes, _encoding, done) {
      send(bytes);
      done();
    },
  });
  const state = stream._writableState;
  stream.write = function write(chunk, encoding, done) {
    const isDirect = typeof chunk === "string" && encoding === undefined && done === undefined;
    if (!isDirect || state.length > 0 || state.corked || state.ending) {
      return Writable.prototype.write.call(stream, chunk, encoding, done);
    }
    send(chunk.toWellFormed());
    return true;
  };
  return finish(stream, fd);
}
