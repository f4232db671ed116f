// What the runtime's `zlib` lacks: Zstandard, a stream that tells gzip from deflate, and the web's compression streams.

import { addLazyGlobal, bytesOf, extend, native, runtime } from "./runtime.js";

const GZIP_MARK = 0x1f;
const MAX_OUTPUT_BYTES = 2 ** 31 - 1;
/** Each format of the web's, with the classes that compress and decompress it. */
const FORMATS = {
  __proto__: null,
  brotli: ["BrotliCompress", "BrotliDecompress"],
  deflate: ["Deflate", "Inflate"],
  "deflate-raw": ["DeflateRaw", "InflateRaw"],
  gzip: ["Gzip", "Gunzip"],
};

const zstdCompressSync = (data) => Buffer.from(native.zstd.compress(bytesOf(data)).buffer);

function zstdDecompressSync(data, options) {
  const most = Math.min(options?.maxOutputLength ?? MAX_OUTPUT_BYTES, MAX_OUTPUT_BYTES);
  const plain = native.zstd.decompress(bytesOf(data), most);
  if (plain.length <= most) return Buffer.from(plain.buffer);
  const error = new RangeError(`Cannot create a Buffer larger than ${most} bytes`);
  throw Object.assign(error, { code: "ERR_BUFFER_TOO_LARGE" });
}

/** An operation in Node's other styles. Its stream gives nothing until it has the whole input. */
function styles(name, operation) {
  function calling(data, ...rest) {
    const done = rest.pop();
    try {
      process.nextTick(done, null, operation(data, rest[0]));
    } catch (error) {
      process.nextTick(done, error);
    }
  }
  class Stream extends runtime("stream").Transform {
    #chunks = [];
    #options;

    constructor(options) {
      super();
      this.#options = options;
    }

    _transform(chunk, _encoding, done) {
      this.#chunks.push(chunk);
      done();
    }

    _flush(done) {
      calling(Buffer.concat(this.#chunks), this.#options, done);
    }
  }
  return {
    [`zstd${name}`]: calling,
    [`zstd${name}Sync`]: operation,
    [`Zstd${name}`]: Stream,
    [`createZstd${name}`]: (options) => new Stream(options),
  };
}

/** The runtime's own takes every stream for gzip. */
function defineUnzip() {
  const { Gunzip, Inflate } = runtime("zlib");
  return class Unzip extends runtime("stream").Transform {
    #options;
    #inner;

    constructor(options) {
      super();
      this.#options = options;
    }

    _transform(chunk, _encoding, done) {
      this.#inner ??= new (chunk[0] === GZIP_MARK ? Gunzip : Inflate)(this.#options)
        .on("data", (plain) => this.push(plain))
        .on("error", (error) => this.destroy(error));
      this.#inner.write(chunk, () => done());
    }

    _flush(done) {
      if (this.#inner) this.#inner.end().once("end", done);
      else done();
    }
  };
}

export function zlib() {
  const Unzip = defineUnzip();
  return extend(runtime("zlib"), {
    ...styles("Compress", zstdCompressSync),
    ...styles("Decompress", zstdDecompressSync),
    Unzip,
    createUnzip: (options) => new Unzip(options),
  });
}

function transformer(stream) {
  const { finished } = runtime("stream/promises");
  return {
    start(controller) {
      stream.on("data", (chunk) => controller.enqueue(new Uint8Array(chunk)));
      stream.on("error", (error) => controller.error(error));
    },
    transform: (chunk) => new Promise((resolve) => stream.write(bytesOf(chunk), resolve)),
    flush: () => finished(stream.end()),
  };
}

export function addCompressionStreams() {
  for (const [side, name] of ["CompressionStream", "DecompressionStream"].entries()) {
    addLazyGlobal(name, () => {
      const made = class extends TransformStream {
        constructor(format) {
          if (!FORMATS[format]) throw new TypeError(`The argument 'format' is invalid. Received '${format}'`);
          super(transformer(new (runtime("zlib")[FORMATS[format][side]])()));
        }
      };
      return Object.defineProperty(made, "name", { value: name });
    });
  }
}
