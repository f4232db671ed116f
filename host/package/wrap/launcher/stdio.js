// Descriptors 1 and 2, to which loggers write without going through `process.stdout`.

import { extend } from "./runtime.js";

const streamOf = (fd) => (fd === 1 ? process.stdout : fd === 2 ? process.stderr : undefined);

function bytesOf(data, ...rest) {
  if (typeof data === "string") return Buffer.from(data, /** @type {BufferEncoding} */ (rest[1] ?? "utf8"));
  const bytes = Buffer.from(data.buffer, data.byteOffset, data.byteLength);
  const range = Object(rest[0]) === rest[0] ? rest[0] : { offset: rest[0], length: rest[1] };
  const start = range.offset ?? 0;
  return bytes.subarray(start, start + (range.length ?? bytes.length));
}

function write(stream, data, ...rest) {
  const bytes = bytesOf(data, ...rest);
  stream.write(bytes);
  return bytes.length;
}

const writeAll = (stream, data) => void stream.write(data);
const nothing = () => {};
const OPERATIONS = { write, writeFile: writeAll, appendFile: writeAll, fsync: nothing, close: nothing };

export function withStandardStreams(fs) {
  const members = {};
  for (const [name, operation] of Object.entries(OPERATIONS)) {
    const [real, realSync] = [fs[name], fs[`${name}Sync`]];
    members[`${name}Sync`] = (fd, ...rest) => (streamOf(fd) ? operation(streamOf(fd), ...rest) : realSync(fd, ...rest));
    members[name] = function (fd, ...rest) {
      if (!streamOf(fd)) return real(fd, ...rest);
      const done = typeof rest.at(-1) === "function" ? rest.pop() : nothing;
      process.nextTick(done, null, operation(streamOf(fd), ...rest), rest[0]);
    };
    // `util.promisify` finds the shape of a result under a symbol.
    for (const key of Object.getOwnPropertySymbols(real)) members[name][key] = real[key];
  }
  return extend(fs, members);
}
